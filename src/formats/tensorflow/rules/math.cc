#include <numbers>

#include "base/function_ref.h"
#include "formats/tensorflow/rules/rules.h"
#include "ops/elementwise.h"
#include "ops/random.h"

// Element-wise operators, products of matrices, and random numbers.
namespace tensorsan::tf {
namespace {

using enum ElementType;

Value* Square(Lowering& c, Value* x) { return c.Make("Mul", {x, x}); }
Value* IsZero(Lowering& c, Value* x) { return c.Make("Equal", {x, c.ScalarLike(0, x)}); }
Value* IsNegative(Lowering& c, Value* x) { return c.Make("Less", {x, c.ScalarLike(0, x)}); }
Value* Clipped(Lowering& c, Value* x, double low, double high) {
  return c.Make("Clip", {x, c.ScalarLike(low, x), c.ScalarLike(high, x)});
}

Value* AddAll(Lowering& c) {
  const Values terms = c.Ins();
  Value* sum = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) sum = c.Make("Add", {sum, terms[i]});
  return sum;
}

Value* FloorDivide(Lowering& c) {
  Value *x = c.In(0), *y = c.In(1);
  if (!IsInteger(x->type.element)) return c.Make("Floor", {c.Make("Div", {x, y})});
  Value* quotient = c.Make("Div", {x, y});
  if (IsUnsignedInteger(x->type.element)) return quotient;
  // Where the two remainders differ, the quotient was rounded up.
  Value* is_exact =
      c.Make("Equal", {c.Make("Mod", {x, y}), c.Make("Sub", {x, c.Make("Mul", {quotient, y})})});
  return c.Make("Sub", {quotient, c.CastLike(c.Make("Not", {is_exact}), x)});
}

Value* Remainder(Lowering& c) { return c.Make("Mod", c.Ins(0, 2), {{"fmod", int64_t{1}}}); }

Value* FloorModulo(Lowering& c) {
  if (IsInteger(c.In(0)->type.element)) return c.Make("Mod", c.Ins(0, 2));
  Value *rest = Remainder(c), *y = c.In(1);
  Value* signs_differ = c.Make("Xor", {IsNegative(c, rest), IsNegative(c, y)});
  Value* is_off = c.Make("And", {signs_differ, c.Make("Not", {IsZero(c, rest)})});
  return c.Make("Where", {is_off, c.Make("Add", {rest, y}), rest});
}

Value* TruncatedDivide(Lowering& c) {
  Value* quotient = c.Make("Div", c.Ins(0, 2));
  if (IsInteger(quotient->type.element)) return quotient;
  return c.Make("Where", {IsNegative(c, quotient), c.Make("Ceil", {quotient}), c.Make("Floor", {quotient})});
}

// For the operators that give zero where `decider` is. No fault is born on the way to such a zero.
Value* ZeroWhereZero(Lowering& c, Value* decider, Value* other, FunctionRef<Value*(Value* safe)> compute) {
  Value* is_zero = IsZero(c, decider);
  Value* result = compute(c.Make("Where", {is_zero, c.ScalarLike(1, other), other}));
  return c.Make("Where", {is_zero, c.ScalarLike(0, result), result});
}

Value* ArcTangent2(Lowering& c) {
  Value *y = c.In(0), *x = c.In(1);
  const auto number = [&](double value) { return c.ScalarLike(value, x); };
  Value* is_upright = IsZero(c, x);
  Value* angle = c.Make("Atan", {c.Make("Div", {y, c.Make("Where", {is_upright, number(1), x})})});
  Value* turn = c.Make("Where", {IsNegative(c, y), number(-std::numbers::pi), number(std::numbers::pi)});
  angle = c.Make("Where", {IsNegative(c, x), c.Make("Add", {angle, turn}), angle});
  return c.Make("Where",
                {is_upright, c.Make("Mul", {c.Make("Sign", {y}), number(std::numbers::pi / 2)}), angle});
}

// A condition of rank 1 chooses whole rows.
Value* Select(Lowering& c) {
  Value *condition = c.In(0), *chosen = c.In(1);
  if (c.Rank(condition) == 1 && c.Rank(chosen) > 1)
    condition = c.Unsqueeze(condition, Sequence(1, c.Rank(chosen)));
  return c.Make("Where", {condition, chosen, c.In(2)});
}

// The IR shifts only unsigned numbers.
Value* Shift(Lowering& c) {
  Value *x = c.In(0), *count = c.In(1);
  const bool left = c.step().op == "LeftShift";
  Require(IsInteger(x->type.element), "it takes integers");
  count = c.CastTo(Clipped(c, count, 0, BitWidth(x->type.element) - 1), kU64);
  const auto shifted = [&](Value* bits) {
    const Attributes direction = {{"direction", std::string(left ? "LEFT" : "RIGHT")}};
    return c.CastLike(c.Make("BitShift", {c.CastTo(bits, kU64), count}, direction), x);
  };
  if (left || IsUnsignedInteger(x->type.element)) return shifted(x);
  Value* signs = c.Make("Neg", {c.CastLike(IsNegative(c, x), x)});
  return c.Make("BitwiseXor", {shifted(c.Make("BitwiseXor", {x, signs})), signs});
}

Items Convert(Lowering& c) {
  const Frame& frame = c.frame();
  if (c.Int("DstT") != 0 || !c.Flag("is_complex"))
    return {{frame.Hold(c.Make("Cast", {c.In(0)}, {{"to", static_cast<int64_t>(c.Type("DstT"))}}))}};
  Value* real = c.CastTo(c.In(0), kF32);
  return {{.tensor = frame.Hold(real), .imaginary = frame.Hold(c.Zeros(kF32, c.ShapeOf(real)))}};
}

// TensorFlow spells GELU as x / 2 * erfc(-x * c), whose tail is too small to matter.
bool IsOfGelu(const Value* x) {
  const Node* product = x->ProducerIf<Mul>();
  const auto is_factor = [](const Value* value) {
    const Tensor& factor = value->type.constant;
    return factor.size() == 1 && std::abs(factor.FloatAt(0) - 1 / std::numbers::sqrt2) < 1e-3;
  };
  return product != nullptr && product->operand(0)->ProducerIf<Neg>() != nullptr &&
         is_factor(product->operand(1));
}

// 1 - erf(x) loses its digits in the tail, where Laplace's continued fraction takes over.
Value* ComplementaryError(Lowering& c) {
  constexpr double kTail = 2, kZeroFrom = 30;
  constexpr int kTerms = 24;
  Value* x = c.In(0);
  Value* near = c.Make("Sub", {c.ScalarLike(1, x), c.Make("Erf", {x})});
  if (IsOfGelu(x)) return near;
  Value* far = Clipped(c, x, kTail, kZeroFrom);
  Value* fraction = far;
  for (int k = kTerms; k > 0; --k)
    fraction = c.Make("Add", {far, c.Make("Div", {c.ScalarLike(k / 2.0, x), fraction})});
  Value* bell = c.Make(
      "Mul", {c.Make("Exp", {c.Make("Neg", {Square(c, far)})}), c.ScalarLike(std::numbers::inv_sqrtpi, x)});
  return c.Make("Where",
                {c.Make("Less", {x, c.ScalarLike(kTail, x)}), near, c.Make("Div", {bell, fraction})});
}

Value* Bucketize(Lowering& c) {
  const std::vector<float> bounds = c.step().Attribute("boundaries", std::vector<float>());
  Value* x = c.Unsqueeze(c.CastTo(c.In(0), kF64), {-1});
  Value* is_below = c.Make("Less", {x, c.CastTo(c.Constant(Tensor::Vector(bounds)), kF64)});
  return c.Make("ReduceSum", {c.CastTo(c.Make("Not", {is_below}), kI32), c.Integers({-1})},
                {{"keepdims", int64_t{0}}});
}

Value* Multiply(Lowering& c) {
  const auto factor = [&](size_t position, bool is_transposed) {
    Value* value = c.Int("Tout") != 0 ? c.CastTo(c.In(position), c.Type("Tout")) : c.In(position);
    return is_transposed ? c.MoveAxis(value, -1, -2) : value;
  };
  return c.Make("MatMul", {factor(0, c.Flag("transpose_a") || c.Flag("adj_x")),
                           factor(1, c.Flag("transpose_b") || c.Flag("adj_y"))});
}

Value* Band(Lowering& c) {
  Value* x = c.In(0);
  for (const int64_t upper : {1, 0}) {
    Value* width = c.Wide(c.In(upper == 1 ? 1 : 2));
    const std::optional<Ints> known = KnownIntegers(c.In(upper == 1 ? 1 : 2));
    if (known && known->size() == 1 && known->front() < 0) continue;
    width = c.Make("Where", {IsNegative(c, width), c.Integer(INT32_MAX), width});
    x = c.Make("Trilu", {x, upper == 1 ? c.Make("Neg", {width}) : width}, {{"upper", upper}});
  }
  return x;
}

// The numbers are ours, not TensorFlow's: only their distribution is the same.
Value* Draw(Lowering& c, std::string_view op, Value* operand, Attributes attributes = {}) {
  const std::string stream = Format("{}/{}", c.step().origin.name, c.context().streams++);
  attributes.push_back({std::string(kStreamAttribute), StreamNamed(stream)});
  return c.Make(op, {operand}, attributes);
}

// A number beyond two deviations is drawn again. After these rounds, one in a hundred million still is.
Value* DrawTruncated(Lowering& c) {
  constexpr int kRounds = 6;
  Value* like = c.Zeros(c.Type("dtype", kF32), c.Sizes(0));
  Value* result = like;
  for (int round = 0; round < kRounds; ++round) {
    Value* drawn = Draw(c, "RandomNormalLike", like);
    result =
        c.Make("Where", {c.Make("Less", {c.Make("Abs", {drawn}), c.ScalarLike(2, like)}), drawn, result});
  }
  return result;
}

Value* DrawIntegers(Lowering& c) {
  Value* unit = Draw(c, "RandomUniformLike", c.Zeros(kF64, c.Sizes(0)));
  Value* span = c.Make("Sub", {c.CastTo(c.In(2), kF64), c.CastTo(c.In(1), kF64)});
  return c.Make("Add", {c.CastLike(c.Make("Floor", {c.Make("Mul", {unit, span})}), c.In(1)), c.In(1)});
}

}  // namespace

Rules MathRules() {
  Rules rules = {
      {"AddV2", "Add"},
      {"RealDiv", "Div"},
      {"Maximum", "Max"},
      {"Minimum", "Min"},
      {"Inv", "Reciprocal"},
      {"Rint", "Round"},
      {"LessEqual", "LessOrEqual"},
      {"GreaterEqual", "GreaterOrEqual"},
      {"LogicalAnd", "And"},
      {"LogicalOr", "Or"},
      {"LogicalNot", "Not"},
      {"IsNan", "IsNaN"},
      {"Invert", "BitwiseNot"},
      {"SelectV2", "Where"},
      {"MatrixDeterminant", "Det"},
      {"_HardSwish", "HardSwish"},
      {"_Prelu", "PRelu"},
      {"AddN", AddAll},
      {"AccumulateNV2", AddAll},
      {"FloorDiv", FloorDivide},
      {"FloorMod", FloorModulo},
      {"Mod", Remainder},
      {"TruncateMod", Remainder},
      {"TruncateDiv", TruncatedDivide},
      {"Atan2", ArcTangent2},
      {"Select", Select},
      {"LeftShift", Shift},
      {"RightShift", Shift},
      {"Cast", Convert},
      {"Bucketize", Bucketize},
      {"MatMul", Multiply},
      {"BatchMatMul", Multiply},
      {"BatchMatMulV2", Multiply},
      {"BatchMatMulV3", Multiply},
      {"MatrixBandPart", Band},
      {"TruncatedNormal", DrawTruncated},
      {"RandomUniformInt", DrawIntegers},
  };
  for (const std::string_view same :
       {"Add",        "Sub",       "Mul",        "Div",      "Pow",       "Abs",        "Neg",     "Sign",
        "Sqrt",       "Exp",       "Expm1",      "Log",      "Log1p",     "Sin",        "Cos",     "Tan",
        "Asin",       "Acos",      "Atan",       "Sinh",     "Cosh",      "Tanh",       "Asinh",   "Acosh",
        "Atanh",      "Erf",       "Floor",      "Ceil",     "Round",     "Reciprocal", "Sigmoid", "Relu",
        "Elu",        "Selu",      "Softplus",   "Softsign", "Equal",     "Less",       "Greater", "IsInf",
        "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Softmax",  "LogSoftmax"})
    rules.emplace(same, same);
  rules["Square"] = [](Lowering& c) { return Square(c, c.In(0)); };
  rules["SquaredDifference"] = [](Lowering& c) { return Square(c, c.Make("Sub", c.Ins(0, 2))); };
  rules["Rsqrt"] = [](Lowering& c) { return c.Make("Reciprocal", {c.Make("Sqrt", {c.In(0)})}); };
  rules["Erfc"] = ComplementaryError;
  rules["NotEqual"] = [](Lowering& c) { return c.Make("Not", {c.Make("Equal", c.Ins(0, 2))}); };
  rules["IsFinite"] = [](Lowering& c) {
    return c.Make("Not", {c.Make("Or", {c.Make("IsNaN", {c.In(0)}), c.Make("IsInf", {c.In(0)})})});
  };
  rules["Relu6"] = [](Lowering& c) { return Clipped(c, c.In(0), 0, 6); };
  rules["_ReluN1To1"] = [](Lowering& c) { return Clipped(c, c.In(0), -1, 1); };
  rules["_Relu0To1"] = [](Lowering& c) { return Clipped(c, c.In(0), 0, 1); };
  rules["LeakyRelu"] = [](Lowering& c) {
    return c.Make("LeakyRelu", {c.In(0)}, {{"alpha", c.Real("alpha", 0.2F)}});
  };
  rules["_Gelu"] = [](Lowering& c) {
    return c.Make("Gelu", {c.In(0)}, {{"approximate", std::string(c.Flag("approximate") ? "tanh" : "none")}});
  };
  rules["_Softmax"] = [](Lowering& c) {
    const float beta = c.Real("beta", 1);
    return c.Make("Softmax", {beta == 1 ? c.In(0) : c.Make("Mul", {c.In(0), c.ScalarLike(beta, c.In(0))})});
  };
  rules["ClipByValue"] = [](Lowering& c) {
    return c.Make("Max", {c.Make("Min", {c.In(0), c.In(2)}), c.In(1)});
  };
  rules["DivNoNan"] = [](Lowering& c) {
    return ZeroWhereZero(c, c.In(1), c.In(1), [&](Value* y) { return c.Make("Div", {c.In(0), y}); });
  };
  rules["MulNoNan"] = [](Lowering& c) {
    return ZeroWhereZero(c, c.In(1), c.In(0), [&](Value* x) { return c.Make("Mul", {x, c.In(1)}); });
  };
  rules["Xdivy"] = [](Lowering& c) {
    return ZeroWhereZero(c, c.In(0), c.In(1), [&](Value* y) { return c.Make("Div", {c.In(0), y}); });
  };
  rules["Xlogy"] = rules["Xlog1py"] = [](Lowering& c) {
    return ZeroWhereZero(c, c.In(0), c.In(1), [&](Value* y) {
      return c.Make("Mul", {c.In(0), c.Make(c.step().op == "Xlogy" ? "Log" : "Log1p", {y})});
    });
  };
  rules["Bitcast"] = [](Lowering& c) {
    return c.MakeMany("BitCast", {c.In(0)}, {{"to", static_cast<int64_t>(c.Type("type"))}}, 1);
  };
  rules["Einsum"] = [](Lowering& c) { return c.Make("Einsum", c.Ins(), {{"equation", c.Text("equation")}}); };
  rules["RandomUniform"] = [](Lowering& c) {
    return Draw(c, "RandomUniformLike", c.Zeros(c.Type("dtype", kF32), c.Sizes(0)));
  };
  rules["RandomStandardNormal"] = [](Lowering& c) {
    return Draw(c, "RandomNormalLike", c.Zeros(c.Type("dtype", kF32), c.Sizes(0)));
  };
  rules["Multinomial"] = [](Lowering& c) {
    const auto type = static_cast<int64_t>(c.Type("output_dtype", kI64));
    return Draw(c, "Multinomial", c.In(0), {{"sample_size", c.FixedScalar(1)}, {"dtype", type}});
  };
  return rules;
}

}  // namespace tensorsan::tf
