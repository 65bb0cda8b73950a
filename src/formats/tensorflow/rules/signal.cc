#include "formats/tensorflow/rules/rules.h"

// Fourier transforms. Complex numbers travel as two tensors, as far as audio front ends need them.
namespace tensorsan::tf {
namespace {

Value* Part(Lowering& c, bool imaginary) {
  const Item& item = c.ItemAt(0);
  Require(item.imaginary.value != nullptr, "it takes complex numbers");
  return c.frame().Reach(imaginary ? item.imaginary : item.tensor);
}

Items Complex(const Lowering& c, Value* real, Value* imaginary) {
  return {{.tensor = c.frame().Hold(real), .imaginary = c.frame().Hold(imaginary)}};
}

Value* Paired(Lowering& c) {
  return c.Join({c.Unsqueeze(Part(c, false), {-1}), c.Unsqueeze(Part(c, true), {-1})}, -1);
}

Items Unpaired(Lowering& c, Value* pairs) {
  const auto part = [&](int64_t i) {
    return c.Make("Gather", {pairs, c.Integer(i)}, {{"axis", int64_t{-1}}});
  };
  return Complex(c, part(0), part(1));
}

Value* Length(Lowering& c, int64_t position) {
  const std::optional<Ints> known = KnownIntegers(c.In(1));
  if (known && position < std::ssize(*known)) return c.Integer((*known)[position]);
  return c.Make("Gather", {c.Sizes(1), c.Integer(position)});
}

Items RealTransform(Lowering& c) {
  const bool is_planar = c.step().op == "RFFT2D";
  Value* pairs = c.Make("DFT", {c.Unsqueeze(c.In(0), {-1}), Length(c, is_planar ? 1 : 0), c.Integer(-2)},
                        {{"onesided", int64_t{1}}});
  if (is_planar) pairs = c.Make("DFT", {pairs, Length(c, 0), c.Integer(-3)});
  return Unpaired(c, pairs);
}

Value* InverseRealTransform(Lowering& c) {
  const Attributes attributes = {{"inverse", int64_t{1}}, {"onesided", int64_t{1}}};
  return c.Squeeze(c.Make("DFT", {Paired(c), Length(c, 0), c.Integer(-2)}, attributes), {-1});
}

Items ComplexTransform(Lowering& c) {
  const int64_t inverse = c.step().op == "IFFT" ? 1 : 0;
  return Unpaired(c, c.Make("DFT", {Paired(c), nullptr, c.Integer(-2)}, {{"inverse", inverse}}));
}

// The squares of float32 neither overflow nor underflow in float64.
Value* ComplexMagnitude(Lowering& c) {
  Value *real = c.CastTo(Part(c, false), ElementType::kF64),
        *imaginary = c.CastTo(Part(c, true), ElementType::kF64);
  Value* sum = c.Make("Add", {c.Make("Mul", {real, real}), c.Make("Mul", {imaginary, imaginary})});
  return c.CastLike(c.Make("Sqrt", {sum}), Part(c, false));
}

Items MakeComplex(Lowering& c) {
  const auto spread = [&](size_t part) { return c.Filled(c.In(part), c.ShapeOf(c.In(1 - part))); };
  return Complex(c, spread(0), spread(1));
}

}  // namespace

Rules SignalRules() {
  Rules rules = {{"RFFT", RealTransform},   {"RFFT2D", RealTransform},  {"IRFFT", InverseRealTransform},
                 {"FFT", ComplexTransform}, {"IFFT", ComplexTransform}, {"ComplexAbs", ComplexMagnitude},
                 {"Complex", MakeComplex}};
  rules["Real"] = [](Lowering& c) { return Part(c, false); };
  rules["Imag"] = [](Lowering& c) { return Part(c, true); };
  return rules;
}

}  // namespace tensorsan::tf
