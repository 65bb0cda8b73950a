#include "ir/op.h"

#include <algorithm>

#include "tensor/convert.h"

namespace tensorsan {
namespace {

bool Identical(const Attribute& a, const Attribute& b) {
  return a.name == b.name && tensorsan::Identical(a.value, b.value);
}

}  // namespace

Attributes Op::attributes() const {
  Attributes attributes;
  if (methods_->describe == nullptr) return attributes;
  Attributes defaults;
  methods_->describe(self_.get(), attributes);
  methods_->describe(nullptr, defaults);
  std::erase_if(attributes, [&](const Attribute& attribute) {
    return !attribute.required &&
           std::ranges::any_of(defaults, [&](const Attribute& usual) { return Identical(attribute, usual); });
  });
  return attributes;
}

double Op::Flops(Types operands, const TensorType& result) const {
  if (methods_->flops != nullptr) return methods_->flops(self_.get(), operands, result);
  const bool computes = info().flow == Flow::kMix || info().flow == Flow::kElementwise;
  if (!computes || !operands[0] || !IsFloat(operands[0].element)) return 0;
  return static_cast<double>(
      std::max(ElementCount(*operands[0].StaticShape()), ElementCount(*result.StaticShape())));
}

bool Identical(const Op& a, const Op& b) {
  return &a.info() == &b.info() &&
         std::ranges::equal(a.attributes(), b.attributes(),
                            [](const Attribute& x, const Attribute& y) { return Identical(x, y); });
}

void Constant::Evaluate(Tensors /*operands*/, Tensor& out) const { ConvertInto(value, out); }

}  // namespace tensorsan
