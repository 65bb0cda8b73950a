#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>

#include "base/float_flags.h"
#include "ir/inference.h"
#include "ir/text_parser.h"
#include "ops/evaluator.h"
#include "ops/rules.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

using ::testing::HasSubstr;

// An operand such as <i64[1] 2>, stands for that constant. The graph returns %y.
std::unique_ptr<Graph> Parse(std::string_view arguments, std::string body) {
  std::string constants;
  for (size_t open = 0; (open = body.find('<')) != std::string::npos;) {
    const size_t length = body.find('>') - open + 1;
    const std::string name = Format("%c{}", constants.size());
    constants += Format("{} = Constant {}\n", name, body.substr(open + 1, length - 2));
    body.replace(open, length, name);
  }
  return ParseGraph(
      Format("version 1 graph({}) {{ {} {} return %y }}", arguments, constants, body),
      [](std::string_view name, const Attributes& attributes) { return MakeOp(name, attributes); });
}

std::string Spell(const Tensor& tensor) {
  std::string text;
  for (int64_t i = 0; i < tensor.size(); ++i) text += (i == 0 ? "" : " ") + tensor.TextAt(i);
  return text;
}

struct Example {
  const char* body;
  const char* expected;
};

TEST(ShapeRules, CarrySymbols) {
  constexpr Example kExamples[] = {
      {"%y = Add(%x, <f32[2, 1, 1, 1] 0>)", "float32[2, b, n, 12]"},
      {"%y = Reshape(%x, <i64[4] [0, 0, 3, -1]>)", "float32[b, n, 3, 4]"},
      {"%y = Reshape(%x, <i64[2] [-1, 4]>)", "float32[3*b*n, 4]"},
      {"%r = Gather(%s, <i64[2] [-2, 0]>) %t = Concat(%r, <i64[1] -1>) {axis = 0} %y = Reshape(%x, %t)",
       "float32[n, b, 12]"},
      {"%t = Concat(%free, <i64[1] 6>) {axis = 0} %y = Reshape(%x, %t)", "float32[?, 6]"},
      {"%y = Reshape(%any, <i64[2] [-1, 4]>)", "float32[?, 4]"},
      {"%y = ConstantOfShape(%s)", "float32[b, n, 12]"},
      {"%e = Equal(%s, <i64[] -1>) %t = Where(%e, <i64[] 1>, %s) %y = Expand(<f32[] 0>, %t)",
       "float32[b, n, 12]"},
      {"%n = Gather(%s, <i64[] 1>) %y = Range(<i64[] 0>, %n, <i64[] 1>)", "int64[n]"},
      {"%y = Slice(%x, <i64[1] 0>, <i64[1] 9223372036854775807>, <i64[1] 1>)", "float32[b, n, 12]"},
      {"%n = Gather(%s, <i64[1] 1>) %y = Slice(<f32[512] 0>, <i64[1] 0>, %n)", "float32[min(512, n)]"},
      {"%y = Pad(%x, <i64[2] [1, 2]>, _, <i64[1] 1>)", "float32[b, n + 3, 12]"},
      {"%y = Concat(%x, %x) {axis = 1}", "float32[b, 2*n, 12]"},
      {"%y = Squeeze(%x)", "float32[...]"},
      {"%y = MatMul(%x, %x) {transpose_b = 1}", "float32[b, n, n]"},
      {"%y = Einsum(%x, %x) {equation = \"...ik,...jk\"}", "float32[b, n, n]"},
      {"%y = Conv(%x, <f32[5, 12, 3] 0>) {pads = [1, 1], channels_last = 1}", "float32[b, n, 5]"},
      {"%y = Conv(%any, <f32[5, 12, 3] 0>) {auto_pad = \"SAME_UPPER\"}", "float32[?, 5, ?]"},
      {"%y = MaxPool(%x) {kernel_shape = [2], strides = [2], channels_last = 1}",
       "float32[b, floordiv(n, 2), 12]"},
      {"%y = Resize(%x, _, <f32[1] 2>) {axes = [1]}", "float32[b, 2*n, 12]"},
      {"%y = LSTM(%any, <f32[1, 8, 12] 0>, <f32[1, 8, 2] 0>)", "float32[?, 1, ?, 2]"},
      {"%y = NonZero(%x)", "int64[3, ?]"},

      {"%y = Size(%x)", "int64[] = [12*b*n]"},
      {"%y = ReduceProd(%s)", "int64[1] = [12*b*n]"},
      {"%y = Slice(%s, <i64[1] -1>, <i64[1] -9>, _, <i64[1] -2>)", "int64[2] = [12, b]"},
      {"%t = Mul(%s, <i64[] 6>) %y = Div(%t, <i64[] 3>)", "int64[3] = [2*b, 2*n, 24]"},
      {"%y = Div(<i64[2] [-7, 7]>, <i64[2] [2, -2]>)", "int64[2] = [-3, -3]"},
      {"%y = Cast(%s) {to = i32}", "int32[3] = [b, n, 12]"},

      // These could fault or wrap, so their elements must stay unknown.
      {"%y = Gather(%s, <i64[] 3>)", "int64[]"},
      {"%y = Div(%s, %s)", "int64[3]"},
      {"%y = Mod(%s, <i64[3] [1, 0, 1]>)", "int64[3]"},
      {"%y = Cast(<i64[1] 9223372036854775807>) {to = i32}", "int32[1]"},
      {"%y = Add(<i32[1] 2147483647>, <i32[1] 1>)", "int32[1]"},
      {"%y = Mul(<i64[2] [1, 9223372036854775807]>, <i64[1] 2>)", "int64[2]"},
      {"%t = Cast(%s) {to = i32} %y = Mul(%t, <i32[] 1000000>)", "int32[3]"},
  };
  for (const auto& [body, expected] : kExamples) {
    const auto graph =
        Parse("%x: f32[b, n, 12], %any: f32[...], %free: i64[1]", Format("%s = Shape(%x) {}", body));
    const TensorType& type = graph->outputs()[0]->type;
    EXPECT_EQ(Describe(type) + (type.contents ? " = " + ToString(*type.contents) : ""), expected) << body;
  }
}

TEST(ShapeRules, ShowTheSizesThatDoNotFit) {
  constexpr Example kExamples[] = {
      {"%y = Add(%x, <f32[3] 0>)", "[2, 3, 4] and [3]"},
      {"%y = Reshape(%x, <i64[2] [5, -1]>)", "float32[2, 3, 4] to [5, -1]"},
      {"%y = Reshape(%x, <i64[2] [3, 4]>)", "24 elements, not 12"},
      {"%y = MatMul(%x, %x)", "[2, 3, 4] by [2, 3, 4]"},
      {"%y = Concat(%x, <f32[2, 3, 5] 0>) {axis = 0}", "[2, 3, 4] and [2, 3, 5]"},
      {"%y = Conv(%x, <f32[1, 2, 1] 0>)", "3 channels, but the weights [1, 2, 1] need 2"},
      {"%y = Conv(%x, <f32[1, 3, 5] 0>)", "a window of [5] does not fit in the spatial sizes [4]"},
      {"%y, %z = Split(%x, <i64[2] [1, 2]>)", "axis 0 of [2, 3, 4]"},
      {"%y = Squeeze(%x, <i64[1] 1>)", "axis 1 of [2, 3, 4]"},
      {"%y = TopK(%x, <i64[1] 5>)", "k is 5"},
      {"%y = LayerNormalization(%x, <f32[3] 1>)", "[3] of the scale does not broadcast to [2, 3, 4]"},
      {"%y = Expand(%x, <i64[1] -1>)", "negative size -1"},
      {"%y = ConstantOfShape(<i64[1] -9223372036854775808>) {value = i64[1] 1}", "negative size"},
  };
  for (const auto& [body, expected] : kExamples) {
    try {
      EvaluateGraph(*Parse("", Format("%x = Constant f32[2, 3, 4] 1 {}", body)), {});
      ADD_FAILURE() << body;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kShape) << body;
      EXPECT_THAT(error.message(), HasSubstr(expected));
    }
  }
}

struct FaultLog : FaultSink {
  void OutOfBounds(const IndexFault& fault) override {
    text += Format("; element {} is {}, outside {}", fault.element, fault.value, fault.extent);
  }
  void DivisionByZero(int64_t element) override { text += Format("; division at {}", element); }
  std::string text;
};

std::vector<Tensor> OperandsOf(const Node& node) {
  std::vector<Tensor> operands;
  for (const TensorType& type : TypesOf(node.operands())) operands.push_back(type.constant);
  return operands;
}

TEST(Reference, GivesValuesFlagsAndFaults) {
  constexpr Example kExamples[] = {
      {"Sigmoid(<f64[4] [-inf, -1e9, 1e9, inf]>)", "0 0 1 1"},
      {"Softplus(<f64[2] [-1e9, 1e9]>)", "0 1000000000"},
      {"Softmax(<f32[3] [-inf, 1e30, 1e30]>)", "0 0.5 0.5"},
      {"LogSoftmax(<f32[2] [-inf, 7]>)", "-inf 0"},
      {"ReduceLogSumExp(<f32[2] -inf>)", "-inf"},
      {"Softmax(<f32[2] -inf>)", "nan nan; invalid"},
      {"Exp(<f32[1] 100>)", "inf; overflow"},
      {"Mul(<f16[1] 300>, <f16[1] 300>)", "inf; overflow"},
      {"Log(<f32[1] 0>)", "-inf; pole"},
      {"Clip(<f32[3] [nan, -inf, 5]>, _, <f32[] 1>)", "nan -inf 1"},
      {"MaxPool(<f32[1, 1, 5] [1, nan, 2, -inf, -inf]>) {kernel_shape = [2]}", "nan nan 2 -inf"},
      {"ReduceMin(<f32[2, 2] [nan, 1, 1, nan]>, <i64[1] 1>)", "nan nan"},
      {"ArgMin(<f32[3] [1, nan, 0]>)", "1"},
      {"Resize(<f32[2] [1, -inf]>, _, _, <i64[1] 3>) {mode = \"linear\"}", "1 -inf -inf"},
      {"Gemm(<f32[1, 1] 2>, <f32[1, 1] 3>, <f32[] nan>) {beta = 0.0}", "6"},
      {"Add(<i8[1] 127>, <i8[1] 1>)", "-128; overflow"},
      {"Div(<i64[1] -9223372036854775808>, <i64[1] -1>)", "-9223372036854775808; overflow"},
      {"Mod(<i64[1] -9223372036854775808>, <i64[1] -1>)", "0"},
      {"Max(<u64[1] 18446744073709551615>, <u64[1] 1>)", "18446744073709551615"},
      {"Pow(<i64[4] [3, -1, 2, 0]>, <i64[4] [39, -3, -1, -1]>)", "4052555153018976267 -1 0 0; division at 3"},
      {"Div(<i32[2] 6>, <i32[2] [3, 0]>)", "2 0; division at 1"},
      {"Gather(<i8[2] [5, 6]>, <i64[3] [-1, 2, 0]>)", "6 0 5; element 1 is 2, outside 2"},
      {"GatherND(<i8[2, 3] 1>, <i64[2, 2] [0, 0, 1, -4]>)", "1 0; element 3 is -4, outside 3"},
      {"ScatterElements(<i8[2] 1>, <i64[2] [7, 0]>, <i8[2] 9>)", "9 1; element 0 is 7, outside 2"},
      {"Pad(<i8[3] [1, 2, 3]>, <i64[2] [5, 0]>) {mode = \"reflect\"}", "2 1 2 3 2 1 2 3"},
      {"GlobalLpPool(<f32[1, 2, 2] [3, -4, 0, 2]>)", "5 2"},
      {"MatMul(<f32[2, 0] 0>, <f32[0, 1] 0>)", "0 0"},
      {"MatMul(<i32[1, 2] [1, 10]>, <i32[2, 2] [1, 2, 3, 4]>) {transpose_b = 1}", "21 43"},
      {"Conv(<f32[1, 3, 2] [1, 2, 3, 4, 5, 6]>, <f32[2, 2, 2] [1, 0, 0, 0, 0, 0, 0, 1]>, <f32[2] [0, 10]>) "
       "{channels_last = 1}",
       "1 14 3 16"},
      {"ConvTranspose(<f32[1, 1, 2] [1, 10]>, <f32[2, 2, 2] [1, 2, 3, 4, 5, 6, 7, 8]>) {channels_last = 1}",
       "51 73 62 84"},
      {"AveragePool(<f32[1, 2, 2] [1, 2, 3, 6]>) {kernel_shape = [2], channels_last = 1}", "2 4"},
  };
  for (const auto& [body, expected] : kExamples) {
    const auto graph = Parse("", Format("%y = {}", body));
    const Node& node = *graph->outputs()[0]->producer();
    FaultLog faults;
    TakeFaultFlags();
    const Tensor result = EvaluateOp(node.op(), OperandsOf(node), 1, faults)[0];
    const int flags = TakeFaultFlags();
    std::string text = Spell(result) + faults.text;
    if ((flags & FE_INVALID) != 0) text += "; invalid";
    if ((flags & FE_OVERFLOW) != 0) text += "; overflow";
    if ((flags & FE_DIVBYZERO) != 0) text += "; pole";
    EXPECT_EQ(text, expected) << body;
  }
}

TEST(Reference, SpreadsMarksThatANanCannotCarry) {
  constexpr Example kExamples[] = {
      {"ArgMax(<f32[2, 3] 0>) {axis = 1}", "true false"},
      {"TopK(<f32[2, 3] 0>, <i64[1] 2>)", "true true false false"},
      {"ReduceSum(<i64[2, 3] 0>, <i64[1] 0>)", "false true false"},
      {"CumSum(<i64[2, 3] 0>, <i64[] 1>)", "false true true false false false"},
      {"MaxPool(<u8[1, 1, 6] 0>) {kernel_shape = [3]}", "true true false false"},
  };
  const Tensor mask = Tensor::Vector<bool>({false, true, false, false, false, false});
  for (const auto& [body, expected] : kExamples) {
    const auto graph = Parse("", Format("%y = {}", body));
    const Node& node = *graph->outputs()[0]->producer();
    const std::vector<Tensor> operands = OperandsOf(node);
    const Tensor spread = node.op().Spread(operands, mask.Reshaped(operands[0].shape()));
    EXPECT_EQ(Spell(spread), expected) << body;
    EXPECT_EQ(spread.shape(), node.result()->type.StaticShape()) << body;
  }
}

// Small random operands and attributes for any operator. Most of them do not fit together.
class Generator {
 public:
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  Op MakeOp(const OpDefinition& definition) {
    static const std::map<std::string_view, Attributes> required = {
        {"BitCast", {{"to", int64_t{1}}}},
        {"BitShift", {{"direction", "RIGHT"}}},
        {"Cast", {{"to", int64_t{10}}}},
        {"CastFromString", {{"to", int64_t{1}}}},
        {"Concat", {{"axis", int64_t{-1}}}},
        {"DepthToSpace", {{"blocksize", int64_t{2}}}},
        {"Einsum", {{"equation", "...a,a...->..."}}},
        {"GroupNormalization", {{"num_groups", int64_t{2}}}},
        {"LRN", {{"size", int64_t{2}}}},
        {"Launch", {{"device", int64_t{1}}}},
        {"LinearAttention",
         {{"q_num_heads", int64_t{1}}, {"kv_num_heads", int64_t{1}}, {"update_rule", "linear"}}},
        {"MatMulNBits", {{"K", int64_t{2}}, {"N", int64_t{1}}, {"block_size", int64_t{16}}}},
        {"MaxRoiPool", {{"pooled_shape", Shape{2, 1}}}},
        {"MaxUnpool", {{"kernel_shape", Shape{2}}}},
        {"Pack", {{"bits", int64_t{3}}}},
        {"RandomNormal", {{"shape", Shape{2, 3}}}},
        {"RandomUniform", {{"shape", Shape{2, 3}}}},
        {"RegexFullMatch", {{"pattern", "a*"}}},
        {"Replicate", {{"replicas", int64_t{1}}, {"devices", Shape{0}}}},
        {"SpaceToDepth", {{"blocksize", int64_t{2}}}},
        {"TfIdfVectorizer",
         {{"mode", "TF"},
          {"min_gram_length", int64_t{1}},
          {"max_gram_length", int64_t{2}},
          {"max_skip_count", int64_t{1}},
          {"ngram_counts", Shape{0, 1}},
          {"ngram_indexes", Shape{1, 0}},
          {"pool_int64s", Shape{1, 2, 0}}}},
        {"Transfer", {{"device", int64_t{1}}}},
        {"Unpack", {{"bits", int64_t{3}}}},
    };
    const std::string_view name = definition.info->name;
    Attributes attributes = required.contains(name) ? required.at(name) : Attributes();
    const bool pools = name.ends_with("Pool") && !name.starts_with("Global") && name != "MaxRoiPool";
    if (pools) attributes.push_back({"kernel_shape", Shape{Between(1, 3)}});
    if (pools || name.starts_with("Conv")) {
      attributes.push_back({"strides", Shape{Between(1, 3)}});
      attributes.push_back({"pads", Shape{Between(0, 3), Between(0, 3)}});
      attributes.push_back({"channels_last", Between(0, 1)});
    }
    if (name == "Pad" && Between(0, 1) == 0) attributes.push_back({"mode", "reflect"});
    if (name == "Resize" && Between(0, 1) == 0) attributes.push_back({"mode", "cubic"});
    return definition.make(attributes);
  }

  std::vector<Tensor> MakeOperands(const OpInfo& info) {
    constexpr ElementType kTypes[] = {ElementType::kF32, ElementType::kF32, ElementType::kI64,
                                      ElementType::kBool};
    const ElementType common = kTypes[Between(0, 3)];
    const int64_t rank = Between(0, 4);
    const int64_t size = Between(1, 2);
    std::vector<Tensor> operands(
        Between(info.min_operands, std::min(info.max_operands, info.min_operands + 3)));
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool steers = info.shape_operands.Contains(i) || info.index_operands.Contains(i);
      Shape shape(Between(0, 1) == 0 ? rank : Between(0, 1));
      for (int64_t& extent : shape) extent = Between(0, 2) == 0 ? Between(0, 4) : size;
      const ElementType usual = steers ? ElementType::kI64 : common;
      operands[i] = MakeTensor(Between(0, 5) == 0 ? kTypes[Between(0, 3)] : usual, shape);
    }
    return operands;
  }

 private:
  Tensor MakeTensor(ElementType element, const Shape& shape) {
    std::vector<int64_t> values(ElementCount(shape));
    for (int64_t& value : values) {
      value = Between(0, 19) != 0 ? Between(-1, 3) : Between(0, 1) == 0 ? INT64_MAX : INT64_MIN;
    }
    return Convert(Tensor::Of(shape, values), element);
  }

  std::mt19937_64 random_{1};
};

// What the shape rule says when the data's sizes are unknown must hold for the real results.
void ExpectSoundInference(const Op& op, const std::vector<Tensor>& operands,
                          const std::vector<Tensor>& results) {
  std::vector<TensorType> types = ConstantTypes(operands);
  std::vector<TensorType> inferred(results.size());
  op.Infer(types, inferred);
  if (inferred[0].contents && inferred[0].KnownValue()) {
    EXPECT_TRUE(Identical(inferred[0].KnownValue(), results[0]));
  }
  for (TensorType& type : types) {
    type = {type.element, UnknownDims(type.rank())};
    op.Infer(types, inferred);
    for (size_t i = 0; i < results.size(); ++i)
      EXPECT_FALSE(Conflict(inferred[i], TensorType::OfConstant(results[i])));
  }
}

// Their attributes hold data: a constant, or a whole fitted model.
bool HoldsData(std::string_view name) {
  return name == "Constant" || name == "LabelEncoder" || name.starts_with("SVM") || name.starts_with("Tree");
}

// Under AddressSanitizer, this also shows that Infer refuses all that Evaluate cannot take.
TEST(EveryOperator, RefusesOrEvaluatesAnyOperands) {
  Generator generator;
  for (const OpDefinition& definition : AllOps()) {
    const OpInfo& info = *definition.info;
    if (HoldsData(info.name)) continue;
    for (int trial = 0; trial < 300; ++trial) {
      const Op op = generator.MakeOp(definition);
      if (op.has_regions()) break;
      const std::vector<Tensor> operands = generator.MakeOperands(info);
      SCOPED_TRACE(Format("{}({})", info.name, Join(operands, ", ", [](const Tensor& operand) {
                            return Format("{} {}", Describe(operand),
                                          operand.size() < 9 ? Spell(operand) : "...");
                          })));
      FaultLog faults;
      std::vector<Tensor> results;
      try {
        results = EvaluateOp(op, operands, generator.Between(1, std::min(info.max_results, 3)), faults);
      } catch (const Error& error) {
        EXPECT_NE(error.kind(), ErrorKind::kInternal) << error.message();
        continue;
      }
      ExpectSoundInference(op, operands, results);
    }
  }
}

// The sanitizer takes a raised flag for the birth of a fault, and follows a NaN by the NaNs that it makes.
TEST(EveryOperator, PassesANanOnWithoutAFlag) {
  Generator generator;
  int checked = 0;
  for (const OpDefinition& definition : AllOps()) {
    const OpInfo& info = *definition.info;
    if (HoldsData(info.name) || info.name == "QuantizeLinear" || info.name == "Encode" ||
        info.shape_operands.Contains(0))
      continue;
    const Op op = generator.MakeOp(definition);
    std::vector<Tensor> operands(std::max(info.min_operands, 1),
                                 Tensor::Filled(ElementType::kF32, {9, 9, 9}, 1));
    operands[0] = Tensor::Filled(ElementType::kF32, {9, 9, 9}, NAN);
    if (op.has_regions()) continue;
    TakeFaultFlags();
    Tensor result;
    try {
      result = EvaluateOp(op, operands, 1)[0];
    } catch (const Error&) {
      continue;
    }
    ++checked;
    EXPECT_EQ(TakeFaultFlags(), 0) << info.name;
    if (IsFloat(result.element()) && info.name != "Hardmax" && info.name != "TensorScatter" && !info.draws) {
      EXPECT_THAT(Spell(result), HasSubstr("nan")) << info.name;
    }
  }
  EXPECT_GE(checked, 80);
}

}  // namespace
}  // namespace tensorsan
