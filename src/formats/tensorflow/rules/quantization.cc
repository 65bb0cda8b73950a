#include <cmath>

#include "formats/tensorflow/rules/rules.h"

// TFLite's codes, and the rounding that quantisation-aware training leaves in a graph.
namespace tensorsan::tf {
namespace {

Value* Recode(Lowering& c) {
  Value* scale = c.Constant(c.step().Attribute("scale", Tensor()));
  Value* zero = c.Constant(c.step().Attribute("zero_point", Tensor()));
  const Attributes axis = c.Rank(scale) > 0 ? Attributes{{"axis", c.Int("axis")}} : Attributes();
  return c.MakeMany(c.step().op == "_Quantize" ? "QuantizeLinear" : "DequantizeLinear",
                    {c.In(0), scale, zero}, axis, 1)[0];
}

// The range is nudged so that zero is one of the levels. Halves round up.
Value* FakeQuantize(Lowering& c) {
  Value* x = c.In(0);
  const int64_t bits = c.Int("num_bits", 8);
  Require(bits >= 2 && bits <= 16, "it cannot have {} bits", bits);
  const auto number = [&](double value) { return c.ScalarLike(value, x); };
  const auto round = [&](Value* value) { return c.Make("Floor", {c.Make("Add", {value, number(0.5)})}); };
  Value *lowest = number(c.Flag("narrow_range") ? 1 : 0),
        *highest = number(std::ldexp(1, static_cast<int>(bits)) - 1);
  const bool has_inputs = c.input_count() > 1;
  Value* low = has_inputs ? c.In(1) : number(c.Real("min", -6));
  Value* high = has_inputs ? c.In(2) : number(c.Real("max", 6));
  // A range that training has not set yet gives zeros.
  Value* is_unset = c.Make("And", {c.Make("Equal", {low, number(0)}), c.Make("Equal", {high, number(0)})});
  high = c.Make("Where", {is_unset, number(1), high});
  x = c.Make("Where", {is_unset, number(0), x});
  Value* scale = c.Make("Div", {c.Make("Sub", {high, low}), c.Make("Sub", {highest, lowest})});
  Value* zero =
      round(c.Make("Clip", {c.Make("Sub", {lowest, c.Make("Div", {low, scale})}), lowest, highest}));
  low = c.Make("Mul", {c.Make("Sub", {lowest, zero}), scale});
  high = c.Make("Mul", {c.Make("Sub", {highest, zero}), scale});
  Value* above = c.Make("Sub", {c.Make("Max", {c.Make("Min", {x, high}), low}), low});
  return c.Make("Add", {c.Make("Mul", {round(c.Make("Div", {above, scale})), scale}), low});
}

}  // namespace

Rules QuantizationRules() {
  return {{"_Quantize", Recode},
          {"_Dequantize", Recode},
          {"FakeQuantWithMinMaxArgs", FakeQuantize},
          {"FakeQuantWithMinMaxVars", FakeQuantize},
          {"FakeQuantWithMinMaxVarsPerChannel", FakeQuantize}};
}

}  // namespace tensorsan::tf
