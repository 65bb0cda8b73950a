#include "ops/quantization.h"

#include "gradient/rule_table.h"
#include "ops/rules.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

// How a scale or a zero point lies over the data.
class Parameters {
 public:
  Parameters(Backward& b, const QuantizationAttributes& layout) : b_(b), layout_(layout) {}

  Term Spread(size_t operand) const {
    const Term parameter = CastAs(b_.x(operand), Widened(b_.dy()));
    if (IsShared()) return AsScalar(parameter);
    if (layout_.block_size > 0) return Pick(parameter, Blocks(), Axis());
    return Unsqueezed(parameter, AxesFrom(1, b_.x().rank() - Axis()));
  }

  void GiveScale(Term each) const {
    const Term scale = b_.x(1);
    const Term sum = !IsShared() && layout_.block_size > 0
                         ? AddAt(each, Blocks(), Axis(), SizeAlong(scale, Axis()))
                         : SumAs(each, Spread(1));
    b_.Give(1, CastAs(ReshapedAs(sum, scale), scale));
  }

 private:
  bool IsShared() const { return Product(b_.x(1).dims()) == 1; }
  int64_t Axis() const { return b_.x().Axis(layout_.axis); }
  Term Blocks() const { return Iota(SizeAlong(b_.x(), Axis())) / b_.List({layout_.block_size}); }

  Backward& b_;
  const QuantizationAttributes& layout_;
};

// Straight through: rounding counts as the identity, and clipping does not. The codes' cotangent is a float.
void QuantizeRule(Backward& b) {
  const Parameters parameters(b, b.op<QuantizeLinear>());
  const ElementType codes = b.y().type().element;
  if (codes == ElementType::kUnknown) FailWithoutRule("codes whose type is not known");
  const Term scale = parameters.Spread(1);
  const Term ratio = CastAs(b.x(), scale) / scale;
  const Term rounded = IsFloat(codes) ? ratio : Apply("Round", ratio);
  const Term code = b.x(2) ? rounded + parameters.Spread(2) : rounded;
  const double highest = LargestFinite(codes);
  const double lowest = IsFloat(codes) ? -highest : static_cast<double>(LowestOf<int64_t>(codes));
  const Term clips = Apply("Or", Apply("Less", code, lowest), Apply("Greater", code, highest));
  const Term gradient = Drop(clips, Widened(b.dy()) / scale);
  b.Give(0, CastAs(gradient, b.x()));
  if (b.Wants(1)) parameters.GiveScale(Drop(clips, -gradient * ratio));
}

void DequantizeRule(Backward& b) {
  const Parameters parameters(b, b.op<DequantizeLinear>());
  const Term dy = Widened(b.dy());
  if (b.Wants(0)) b.Give(0, dy * parameters.Spread(1));
  if (!b.Wants(1)) return;
  const Term codes = CastAs(b.x(), dy);
  parameters.GiveScale(dy * (b.x(2) ? codes - parameters.Spread(2) : codes));
}

}  // namespace

void AddQuantizationRules(RuleTable& rules) {
  rules.Add("QuantizeLinear", QuantizeRule);
  rules.Add("DequantizeLinear", DequantizeRule);
}

}  // namespace tensorsan
