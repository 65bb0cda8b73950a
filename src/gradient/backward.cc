#include "gradient/backward.h"

#include "ops/indexing.h"
#include "ops/rules.h"

namespace tensorsan {

Integers Backward::Known(size_t operand, std::string_view role) const {
  if (node_.operand(operand) == nullptr) return {};
  const Tensor value = node_.operand(operand)->type.KnownValue();
  if (!value) {
    throw Error(ErrorKind::kUnsupported, Format("{} must be known before a run", role),
                "make that operand a constant of the model");
  }
  return value.Integers();
}

void Backward::Give(size_t operand, Term gradient) {
  if (!Wants(operand)) return;
  Value*& total = gradients_[operand];
  total = total == nullptr ? gradient : Of(total) + gradient;
}

void Backward::Refuse(std::initializer_list<size_t> operands, std::string_view what) const {
  for (const size_t operand : operands) {
    if (Wants(operand)) FailWithoutRule(what);
  }
}

void FailWithoutRule(std::string_view what) {
  Fail(ErrorKind::kUnsupported, "there is no gradient rule for {}", what);
}

void GiveByPositions(Backward& b, std::optional<size_t> fill) {
  const Term x = b.x();
  const Term count = Reshaped(Apply("Size", x), b.List({1}));
  Values operands = b.node().operands();
  operands[0] = Reshaped(Iota(count) + 1, Sizes(x));  // Position 0 collects what copies no element.
  if (fill && *fill < operands.size()) operands[*fill] = nullptr;
  const Term positions = Reshaped(b(b.node().op(), operands), b.List({-1}));
  const Term sums = b(ScatterElements{0, ScatterReduction::kAdd},
                      {Fill(count + 1, 0, b.dy()), positions, Reshaped(b.dy(), b.List({-1}))});
  b.Give(0, Reshaped(Sliced(sums, 0, 1, INT64_MAX), Sizes(x)));
  if (fill && b.Wants(*fill)) b.Give(*fill, ReshapedAs(Sliced(sums, 0, 0, 1), b.x(*fill)));
}

}  // namespace tensorsan
