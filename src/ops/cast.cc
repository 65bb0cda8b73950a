#include "ops/cast.h"

#include "ops/rules.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

void DescribeRounding(AttributeVisitor& attributes, TinyRounding& rounding) {
  attributes("saturate", rounding.saturate);
  attributes.Choice("round_mode", rounding.mode, {"up", "down", "nearest"});
}

TensorType InferCast(const TensorType& from, ElementType to) {
  std::optional<Dims> contents = from.contents;
  if (contents && to == ElementType::kBool) {
    for (Dim& dim : *contents) dim = dim.is_constant() ? Dim(dim == 0 ? 0 : 1) : Dim::Unknown();
  }
  return WithContents({to, from.shape}, std::move(contents));
}

}  // namespace

void Cast::Describe(AttributeVisitor& attributes) {
  attributes.Required("to", to);
  DescribeRounding(attributes, rounding);
  if (!IsFloat(to) || BitWidth(to) != 8) rounding.saturate = true;
  if (to != ElementType::kF8E8M0) rounding.mode = TinyRounding::Mode::kUp;
}

TensorType Cast::Infer(Types in) const { return InferCast(in[0], to); }
void Cast::Evaluate(Tensors in, Tensor& out) const { ConvertInto(in[0], out, rounding); }

void CastLike::Describe(AttributeVisitor& attributes) { DescribeRounding(attributes, rounding); }
TensorType CastLike::Infer(Types in) const { return in[1] ? InferCast(in[0], in[1].element) : TensorType(); }
void CastLike::Evaluate(Tensors in, Tensor& out) const { ConvertInto(in[0], out, rounding); }

void AddCastOps(OpList& list) { list.Add<Cast, CastLike>(); }

}  // namespace tensorsan
