// Arithmetic, logic, comparisons and conversions.

#include "formats/stablehlo/elementwise.h"

#include <algorithm>
#include <cmath>

#include "formats/stablehlo/idioms.h"
#include "ops/rules.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;

bool IsBool(const Value* value) { return ElementOf(value) == kBool; }

void RequireIntegers(const Values& values) {
  for (const Value* value : values)
    Require(IsInteger(ElementOf(value)), "it takes integers, not {}", ElementOf(value));
}

template <OpName kOp>
Value* Plain(Step& step, const Values& x) {
  return step.Make(kOp.view(), x);
}

template <OpName kOp, OpName kOnBools>
Value* OrOnBools(Step& step, const Values& x) {
  return step.Make(IsBool(x[0]) ? kOnBools.view() : kOp.view(), x);
}

Value* Subtract(Step& step, const Values& x) {
  Value* idiom = DifferenceIdiom(step, x[0], x[1]);
  return idiom != nullptr ? idiom : step.Make("Sub", x);
}

Value* Multiply(Step& step, const Values& x) {
  Value* idiom = ProductIdiom(step, x[0], x[1]);
  return idiom != nullptr ? idiom : OrOnBools<"Mul", "And">(step, x);
}

Value* Divide(Step& step, const Values& x) {
  Value* idiom = QuotientIdiom(step, x[0], x[1]);
  return idiom != nullptr ? idiom : step.Make("Div", x);
}

// JAX exports its relu as a function of nothing but a maximum. Its slope at 0 is 0, where a maximum's is a
// half.
bool IsAllOfItsFunction(const Step& step) {
  const Frame& frame = step.place().frame;
  const auto computes = [](const Operation& op) {
    return op.name != "stablehlo.constant" && op.name != "stablehlo.broadcast_in_dim";
  };
  const std::vector<Operation>& operations = frame.function.body.operations;
  return !frame.prefix.empty() && operations.size() <= 3 && std::ranges::count_if(operations, computes) == 1;
}

Value* Larger(Step& step, const Values& x) {
  for (size_t i = 0; i < 2 && IsFloat(ElementOf(x[0])) && ElementOf(x[0]) == ElementOf(x[1]); ++i) {
    if (KnownNumber(x[i]) == -INFINITY) return x[1 - i];
    if (KnownNumber(x[i]) == 0.0 && IsAllOfItsFunction(step)) return step.Make("Relu", {x[1 - i]});
  }
  return OrOnBools<"Max", "Or">(step, x);
}

Value* Clamp(Step& step, const Values& x) { return step.Make("Min", {step.Make("Max", {x[1], x[0]}), x[2]}); }

// A stored NaN is a finding. But JAX keeps one ready as the fill value of jnp.take and others, so this makes
// it only where it is chosen.
Value* Select(Step& step, const Values& operands) {
  Values x = operands;
  Require(IsBool(x[0]) && ElementOf(x[1]) == ElementOf(x[2]), "its operands' types do not fit together");
  if (const std::optional<double> known = KnownNumber(x[0])) return x[*known != 0 ? 1 : 2];
  for (const size_t i : {1, 2}) {
    if (!std::isnan(KnownNumber(x[i]).value_or(0)) || IsTiny(ElementOf(x[i]))) continue;
    Value* zero_if_chosen = step.Cast(i == 1 ? step.Make("Not", {x[0]}) : x[0], ElementOf(x[i]));
    x[i] = step.Make("Abs", {step.Make("Div", {zero_if_chosen, zero_if_chosen})});
  }
  return step.Make("Where", x);
}

// Integers that are ordered as the floats are, with -0 below 0 and NaN beyond the infinities.
Value* TotalOrderKey(Step& step, Value* x) {
  if (ElementOf(x) != kF64) x = step.Cast(x, kF32);
  const ElementType type = IntegerOfWidth(BitWidth(ElementOf(x)), true);
  Value* bits = step.BitCast(x, type);
  Value* magnitude = step.Integer(type == kI64 ? INT64_MAX : INT32_MAX, type);
  return step.Where(step.With("Less", bits, 0), step.Make("BitwiseXor", {bits, magnitude}), bits);
}

Value* Compare(Step& step, const Values& operands) {
  Values x = operands;
  Require(ElementOf(x[0]) == ElementOf(x[1]), "its operands differ in type");
  for (Value*& value : x) {
    if (IsBool(value) || IsTiny(ElementOf(value)))
      value = step.Cast(value, IsFloat(ElementOf(value)) ? kF32 : kI32);
    if (step.HasWord("TOTALORDER") && IsFloat(ElementOf(value))) value = TotalOrderKey(step, value);
  }
  if (step.HasWord("NE")) {
    const bool tests_nan = x[0] == x[1] && IsFloat(ElementOf(x[0]));
    return tests_nan ? step.Make("IsNaN", {x[0]}) : step.Make("Not", {step.Make("Equal", x)});
  }
  for (const auto& [word, op] : {std::pair("EQ", "Equal"),
                                 {"LT", "Less"},
                                 {"GT", "Greater"},
                                 {"LE", "LessOrEqual"},
                                 {"GE", "GreaterOrEqual"}}) {
    if (step.HasWord(word)) return step.Make(op, x);
  }
  Fail(ErrorKind::kInvalid, "its direction is none of EQ, NE, LT, LE, GT and GE");
}

Value* Convert(Step& step, const Values& x) { return step.Cast(x[0], step.ResultType().element); }

Value* IsFinite(Step& step, const Values& x) {
  return step.Make("Not", {step.Make("Or", {step.Make("IsNaN", x), step.Make("IsInf", x)})});
}

Value* RoundAwayFromZero(Step& step, const Values& x) {
  Value* wide = ElementOf(x[0]) == kF64 ? x[0] : step.Cast(x[0], kF32);
  // Adding a whole half would round up the number just below it.
  const double half = ElementOf(wide) == kF64 ? std::nextafter(0.5, 0) : std::nextafter(0.5F, 0.0F);
  Value* size = step.Make("Floor", {step.With("Add", step.Make("Abs", {wide}), half)});
  return step.Cast(step.Make("Mul", {step.Make("Sign", {wide}), size}), ElementOf(x[0]));
}

// BitShift brings in the sign if the type has one.
template <bool kKeepsSign>
Value* ShiftRight(Step& step, const Values& x) {
  RequireIntegers(x);
  const ElementType type = IntegerOfWidth(BitWidth(ElementOf(x[0])), kKeepsSign);
  return step.BitCast(Shift(step, "RIGHT", step.BitCast(x[0], type), step.BitCast(x[1], type)),
                      ElementOf(x[0]));
}

Value* ShiftLeft(Step& step, const Values& x) { return Shift(step, "LEFT", x[0], x[1]); }

Value* UnsignedBits(Step& step, const Values& x) {
  RequireIntegers(x);
  return step.Cast(step.BitCast(x[0], IntegerOfWidth(BitWidth(ElementOf(x[0])), false)), kU64);
}

// Adds neighbouring counts, in fields that double in width.
Value* CountOnes(Step& step, Value* bits) {
  for (int width = 1; width < 64; width *= 2) {
    Value* mask = step.Integer(static_cast<int64_t>(UINT64_MAX / ((uint64_t{1} << width) + 1)), kU64);
    Value* high = Shift(step, "RIGHT", bits, step.Integer(width, kU64));
    bits = step.Make("Add", {step.Make("BitwiseAnd", {bits, mask}), step.Make("BitwiseAnd", {high, mask})});
  }
  return bits;
}

Value* PopulationCount(Step& step, const Values& x) {
  return step.Cast(CountOnes(step, UnsignedBits(step, x)), ElementOf(x[0]));
}

Value* LeadingZeros(Step& step, const Values& x) {
  Value* bits = UnsignedBits(step, x);
  for (int width = 1; width < 64; width *= 2)
    bits = step.Make("BitwiseOr", {bits, Shift(step, "RIGHT", bits, step.Integer(width, kU64))});
  Value* zeros = step.Make("Sub", {step.Integer(BitWidth(ElementOf(x[0])), kU64), CountOnes(step, bits)});
  return step.Cast(zeros, ElementOf(x[0]));
}

// The pretty form says `format = e5m10`.
std::pair<int64_t, int64_t> ExponentAndMantissaBits(const Step& step) {
  const Attr* format = step.Find({"format"});
  if (format == nullptr) return {step.Number({"exponent_bits"}), step.Number({"mantissa_bits"})};
  const size_t middle = format->text.find('m');
  Require(format->text.starts_with('e') && middle != std::string_view::npos, "its format is not like e5m10");
  const auto number = [](std::string_view text) { return Attr{Attr::Kind::kNumber, {}, text}.Integer(); };
  return {number(format->text.substr(1, middle - 1)), number(format->text.substr(middle + 1))};
}

// Rounds to nearest even, and flushes what would be subnormal.
Value* ReducePrecision(Step& step, const Values& x) {
  const auto [exponent_bits, mantissa_bits] = ExponentAndMantissaBits(step);
  const ElementType type = ElementOf(x[0]);
  Require(IsFloat(type) && exponent_bits >= 1 && mantissa_bits >= 0, "it needs floats, and an exponent");
  Value* value = step.Cast(x[0], kF64);
  if (mantissa_bits < 52) {
    const int64_t unit = int64_t{1} << (52 - mantissa_bits);
    Value* is_finite = IsFinite(step, {value});
    Value* finite = step.Where(is_finite, value, step.Like(0, value));
    Value* bits = step.BitCast(finite, kU64);
    Value* odd =
        step.With("BitwiseAnd", Shift(step, "RIGHT", bits, step.Integer(52 - mantissa_bits, kU64)), 1);
    bits = step.Make("Add", {bits, step.Make("Add", {odd, step.Integer(unit / 2 - 1, kU64)})});
    Value* rounded = step.BitCast(step.Make("BitwiseAnd", {bits, step.Integer(-unit, kU64)}), kF64);
    // The differences are exact, and let the gradient pass straight through.
    Value* error = step.Make("StopGradient", {step.Make("Sub", {finite, rounded})});
    value = step.Where(is_finite, step.Make("Sub", {finite, error}), value);
  }
  if (exponent_bits < (type == kF64 ? 11 : type == kF16 ? 5 : 8)) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    Value* size = step.Make("Abs", {value});
    Value* kept = step.Cast(step.With("GreaterOrEqual", size, std::ldexp(1.0, 1 - bias)), kF64);
    Value* fits = step.Cast(step.With("Less", size, std::ldexp(1.0, bias + 1)), kF64);
    value = step.Make("Div", {step.Make("Mul", {value, kept}), fits});
  }
  return step.Cast(value, type);
}

Value* Remainder(Step& step, const Values& x) { return step.Make("Mod", x, {{"fmod", int64_t{1}}}); }
Value* Square(Step& step, const Values& x) { return step.Make("Mul", {x[0], x[0]}); }
Value* InverseRoot(Step& step, const Values& x) { return step.Make("Reciprocal", {step.Make("Sqrt", x)}); }

template <int64_t kNegative, int64_t kPositive>
Value* IsInfinite(Step& step, const Values& x) {
  return step.Make("IsInf", x, {{"detect_negative", kNegative}, {"detect_positive", kPositive}});
}

constexpr Rule kElementwiseRules[] = {
    Elementwise<1, Plain<"Acos">>("chlo.acos"),
    Elementwise<1, Plain<"Acosh">>("chlo.acosh"),
    Elementwise<1, Plain<"Asin">>("chlo.asin"),
    Elementwise<1, Plain<"Asinh">>("chlo.asinh"),
    Elementwise<1, Plain<"Atan">>("chlo.atan"),
    Elementwise<1, Plain<"Atanh">>("chlo.atanh"),
    Elementwise<1, Plain<"Cosh">>("chlo.cosh"),
    Elementwise<1, Plain<"Erf">>("chlo.erf"),
    Elementwise<1, IsInfinite<1, 1>>("chlo.is_inf"),
    Elementwise<1, IsInfinite<1, 0>>("chlo.is_neg_inf"),
    Elementwise<1, IsInfinite<0, 1>>("chlo.is_pos_inf"),
    Elementwise<1, Plain<"Sinh">>("chlo.sinh"),
    Elementwise<1, Square>("chlo.square"),
    Elementwise<1, Plain<"Tan">>("chlo.tan"),
    Elementwise<1, Plain<"Abs">>("stablehlo.abs"),
    Elementwise<2, OrOnBools<"Add", "Or">>("stablehlo.add"),
    Elementwise<2, OrOnBools<"BitwiseAnd", "And">>("stablehlo.and"),
    Elementwise<1, Plain<"Ceil">>("stablehlo.ceil"),
    Elementwise<3, Clamp>("stablehlo.clamp"),
    Elementwise<2, Compare>("stablehlo.compare"),
    Elementwise<1, Convert>("stablehlo.convert"),
    Elementwise<1, Plain<"Cos">>("stablehlo.cosine"),
    Elementwise<1, LeadingZeros>("stablehlo.count_leading_zeros"),
    Elementwise<2, Divide>("stablehlo.divide"),
    Elementwise<1, Plain<"Exp">>("stablehlo.exponential"),
    Elementwise<1, Plain<"Expm1">>("stablehlo.exponential_minus_one"),
    Elementwise<1, Plain<"Floor">>("stablehlo.floor"),
    Elementwise<1, IsFinite>("stablehlo.is_finite"),
    Elementwise<1, Plain<"Log">>("stablehlo.log"),
    Elementwise<1, Plain<"Log1p">>("stablehlo.log_plus_one"),
    Elementwise<1, Plain<"Sigmoid">>("stablehlo.logistic"),
    Elementwise<2, Larger>("stablehlo.maximum"),
    Elementwise<2, OrOnBools<"Min", "And">>("stablehlo.minimum"),
    Elementwise<2, Multiply>("stablehlo.multiply"),
    Elementwise<1, Plain<"Neg">>("stablehlo.negate"),
    Elementwise<1, OrOnBools<"BitwiseNot", "Not">>("stablehlo.not"),
    Elementwise<2, OrOnBools<"BitwiseOr", "Or">>("stablehlo.or"),
    Elementwise<1, PopulationCount>("stablehlo.popcnt"),
    Elementwise<2, Plain<"Pow">>("stablehlo.power"),
    Elementwise<1, ReducePrecision>("stablehlo.reduce_precision"),
    Elementwise<2, Remainder>("stablehlo.remainder"),
    Elementwise<1, RoundAwayFromZero>("stablehlo.round_nearest_afz"),
    Elementwise<1, Plain<"Round">>("stablehlo.round_nearest_even"),
    Elementwise<1, InverseRoot>("stablehlo.rsqrt"),
    Elementwise<3, Select>("stablehlo.select"),
    Elementwise<2, ShiftLeft>("stablehlo.shift_left"),
    Elementwise<2, ShiftRight<true>>("stablehlo.shift_right_arithmetic"),
    Elementwise<2, ShiftRight<false>>("stablehlo.shift_right_logical"),
    Elementwise<1, Plain<"Sign">>("stablehlo.sign"),
    Elementwise<1, Plain<"Sin">>("stablehlo.sine"),
    Elementwise<1, Plain<"Sqrt">>("stablehlo.sqrt"),
    Elementwise<2, Subtract>("stablehlo.subtract"),
    Elementwise<1, Plain<"Tan">>("stablehlo.tan"),
    Elementwise<1, Plain<"Tanh">>("stablehlo.tanh"),
    Elementwise<2, OrOnBools<"BitwiseXor", "Xor">>("stablehlo.xor"),
};

}  // namespace

Values ElementwiseOperands(Step& step) {
  Values operands;
  for (size_t i = 0; i < step.operand_count(); ++i) operands.push_back(step.Compact(i));
  // A finding's index should have as many axes as the file's result.
  Value*& widest =
      *std::ranges::max_element(operands, {}, [](const Value* value) { return value->type.rank(); });
  if (widest->type.rank() > 0 && !step.place().on_all_elements)
    widest = step.WithRank(widest, std::ssize(step.ResultType().shape));
  return operands;
}

ElementType IntegerOfWidth(int bits, bool is_signed) {
  for (const ElementType type : {kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64}) {
    if (BitWidth(type) == bits && IsSignedInteger(type) == is_signed) return type;
  }
  Fail(ErrorKind::kUnsupported, "it is not supported on elements of {}", Counted(bits, "bit"));
}

Value* Shift(Emitter& emitter, const char* direction, Value* bits, Value* count) {
  return emitter.Make("BitShift", {bits, count}, {{"direction", std::string(direction)}});
}

Rules ElementwiseRules() { return kElementwiseRules; }

}  // namespace tensorsan::stablehlo
