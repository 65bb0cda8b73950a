// Each graph of cases/*.ir is differentiated in float64, and compared with central differences. An argument's
// first letter says how it is drawn: p is above 1, u is within (-1, 1), z has zeros, and w keeps its sizes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "gradient/differentiate.h"
#include "gradient/rule_table.h"
#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ir/text_parser.h"
#include "ir/verifier.h"
#include "ops/evaluator.h"
#include "ops/registry.h"

namespace tensorsan {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using Numbers = std::vector<double>;

std::unique_ptr<Graph> Parse(const std::string& text) {
  return ParseGraph("version 1\n" + text, [](std::string_view name, const Attributes& attributes) {
    return MakeOp(name, attributes);
  });
}

std::vector<std::string> Cases() {
  std::vector<std::string> cases;
  for (const auto& entry : std::filesystem::directory_iterator("cases")) {
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("graph")) cases.emplace_back();
      if (!line.starts_with("//")) cases.back() += line + "\n";
    }
  }
  return cases;
}

Tensor Draw(const Shape& shape, char kind, std::mt19937& random) {
  Tensor tensor = Tensor::Zeros(ElementType::kF64, shape);
  for (double& element : tensor.mutable_values<double>()) {
    const double share = static_cast<double>(random()) / 0x1p32;
    element = kind == 'p' ? 1.2 + share : (2 * share - 1) * (kind == 'u' || kind == 'w' ? 0.9 : 2);
    if (kind == 'z' && random() % 3 == 0) element = 0;
  }
  return tensor;
}

Numbers NumbersOf(const Tensor& tensor) {
  Numbers numbers;
  for (int64_t i = 0; i < tensor.size(); ++i) numbers.push_back(tensor.FloatAt(i));
  return numbers;
}

enum class Known { kSizes, kRanks, kNothing };

class Trial {
 public:
  Trial(std::string text, uint32_t seed) : text_(std::move(text)), forward_(Parse(text_)) {
    std::mt19937 random(seed);
    for (const Value* argument : forward_->arguments())
      inputs_.push_back(Draw(*argument->type.StaticShape(), argument->name[0], random));
    for (const Tensor& result : EvaluateGraph(*forward_, inputs_))
      seeds_.push_back(Draw(result.shape(), 'x', random));
    for (Tensor& input : inputs_) expected_.push_back(Differences(input));
  }

  // Of the `chosen` arguments.
  void Check(Known known, const std::vector<size_t>& chosen) const {
    const std::unique_ptr<Graph> graph = Parse(text_);
    for (Value* argument : graph->arguments()) {
      if (known == Known::kSizes || argument->name[0] == 'w') continue;
      for (Dim& size : *argument->type.shape) size = Dim::Unknown();
      if (known == Known::kNothing) argument->type.shape.reset();
    }
    InferTypes(*graph);
    GradientRequest request{.of = graph->outputs()};
    for (const size_t i : chosen) request.with_respect_to.push_back(graph->arguments()[i]);
    for (const Value* output : request.of)
      request.seeds.push_back(graph->AddArgument("seed", {ElementType::kF64, output->type.shape}));
    try {
      graph->SetOutputs(Differentiate(*graph, request));
    } catch (const Error& error) {
      if (known == Known::kNothing && error.message().find("rank of a value") != std::string::npos) return;
      throw;
    }
    Verify(*graph);
    std::vector<Tensor> arguments = inputs_;
    arguments.insert(arguments.end(), seeds_.begin(), seeds_.end());
    const std::vector<Tensor> gradients = EvaluateGraph(*graph, arguments);
    for (size_t i = 0; i < chosen.size(); ++i) {
      EXPECT_EQ(gradients[i].shape(), inputs_[chosen[i]].shape()) << "argument " << chosen[i];
      EXPECT_THAT(NumbersOf(gradients[i]), Pointwise(DoubleNear(1e-6), expected_[chosen[i]]))
          << "argument " << chosen[i];
    }
  }

  size_t size() const { return inputs_.size(); }

 private:
  double Loss() const {
    const std::vector<Tensor> results = EvaluateGraph(*forward_, inputs_);
    double loss = 0;
    for (size_t i = 0; i < results.size(); ++i) {
      for (int64_t j = 0; j < results[i].size(); ++j) loss += results[i].FloatAt(j) * seeds_[i].FloatAt(j);
    }
    return loss;
  }

  Numbers Differences(Tensor& input) const {
    constexpr double kStep = 1e-6;
    Numbers slopes;
    for (double& element : input.mutable_values<double>()) {
      const double middle = std::exchange(element, element + kStep);
      const double above = Loss();
      element = middle - kStep;
      slopes.push_back((above - Loss()) / (2 * kStep));
      element = middle;
    }
    return slopes;
  }

  std::string text_;
  std::unique_ptr<Graph> forward_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> seeds_;
  std::vector<Numbers> expected_;
};

void CheckCase(const std::string& text, uint32_t seed) {
  const Trial trial(text, seed);
  std::vector<size_t> all;
  for (size_t i = 0; i < trial.size(); ++i) {
    all.push_back(i);
    trial.Check(Known::kSizes, {i});
  }
  for (const Known known : {Known::kSizes, Known::kRanks, Known::kNothing}) {
    SCOPED_TRACE(Format("known: {}", static_cast<int>(known)));
    EXPECT_NO_THROW(trial.Check(known, all));
  }
}

TEST(Rules, AgreeWithFiniteDifferences) {
  for (const std::string& text : Cases()) {
    SCOPED_TRACE(text);
    for (const uint32_t seed : {1, 2}) EXPECT_NO_THROW(CheckCase(text, seed));
  }
}

TEST(Rules, EachHasACase) {
  // These round, so differences say nothing. They are tested below, and against PyTorch.
  std::set<std::string_view> tested = {"DequantizeLinear", "DynamicQuantizeLinear", "MatMulNBits",
                                       "QuantizeLinear", "RoundTo"};
  for (const std::string& text : Cases()) {
    ForEachGraph(*Parse(text), [&](Graph& graph) {
      for (const Node* node : graph.nodes()) tested.insert(node->op().name());
    });
  }
  for (const OpDefinition& op : AllOps())
    EXPECT_TRUE(GradientRules().Find(op.info->name) == nullptr || tested.contains(op.info->name))
        << op.info->name;
}

// docs/gradients.md lists these too.
TEST(Rules, TheseOperatorsHaveNone) {
  std::vector<std::string_view> missing;
  for (const OpDefinition& op : AllOps()) {
    const std::string_view name = op.info->name;
    if (GradientRules().Find(name) == nullptr && !GradientRules().IsFlat(name)) missing.push_back(name);
  }
  EXPECT_EQ(
      Join(missing, " "),
      "BitCast CastFromString CastToString Col2Im ConvInteger Decode DeformConv Encode Fused GroupedMatMul "
      "IntegerConv IntegerMatMul LabelEncoder Launch LinearAttention MatMulInteger MaxRoiPool Pack "
      "QLinearConv "
      "QLinearMatMul RegexFullMatch Replicate RoiAlign Rotary SVMClassifier SVMRegressor StringConcat "
      "StringNormalizer "
      "StringSplit TfIdfVectorizer Transfer TreeEnsemble TreeEnsembleRegressor Unpack");
}

// Of the sum of the outputs, with respect to the first argument.
Numbers GradientAt(const std::string& text, const std::vector<std::vector<float>>& arguments,
                   bool lenient = false) {
  const std::unique_ptr<Graph> graph = Parse(text);
  graph->SetOutputs(Differentiate(*graph, {graph->outputs(), {graph->arguments()[0]}, {}, lenient}));
  Verify(*graph);
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < arguments.size(); ++i)
    tensors.push_back(Tensor::Of(*graph->arguments()[i]->type.StaticShape(), arguments[i]));
  return NumbersOf(EvaluateGraph(*graph, tensors)[0]);
}

TEST(StraightThrough, PassesRoundingButNotClipping) {
  const std::string body = R"({
    %zero = Constant u8[] 10
    %codes = QuantizeLinear(%x, %scale, %zero)
    %moved = Transpose(%codes)
    %y = DequantizeLinear(%moved, %scale, %zero)
    return %y })";
  const std::vector<float> x = {-6, -4.9F, 1.125F, 200};
  EXPECT_EQ(GradientAt("graph(%x: f32[4], %scale: f32[])" + body, {x, {0.5}}), (Numbers{0, 1, 1, 0}));
  // Inside the range, each element gives its rounding error in steps. Outside, it gives its code.
  EXPECT_THAT(GradientAt("graph(%scale: f32[], %x: f32[4])" + body, {{0.5}, x}),
              Pointwise(DoubleNear(1e-4), Numbers{-10 - 0.2 - 0.25 + 245}));
}

TEST(StraightThrough, ServesScalesAlongAnAxisAndInBlocks) {
  const std::string codes =
      "{ %codes = Constant i8[2, 3] [1, 2, 3, 4, 5, 6] %y = DequantizeLinear(%codes, %s) ";
  EXPECT_EQ(GradientAt("graph(%s: f32[2])" + codes + "{axis = 0} return %y }", {{1, 2}}), (Numbers{6, 15}));
  EXPECT_EQ(GradientAt("graph(%s: f32[2, 2])" + codes + "{block_size = 2} return %y }", {{1, 2, 3, 4}}),
            (Numbers{3, 3, 9, 6}));
}

TEST(StraightThrough, PassesOtherRoundings) {
  EXPECT_EQ(GradientAt("graph(%x: f32[2]) { %y = RoundTo(%x) return %y }", {{0.1F, 3}}), (Numbers{1, 1}));
  EXPECT_THAT(GradientAt(R"(graph(%x: f32[2]) {
    %codes, %scale, %zero = DynamicQuantizeLinear(%x)
    %y = DequantizeLinear(%codes, %scale, %zero)
    return %y })",
                         {{-1, 3}}),
              Pointwise(DoubleNear(1e-6), Numbers{1, 1}));
}

TEST(Rules, PackedWeightsActAsTheirMatrix) {
  EXPECT_EQ(GradientAt(R"(graph(%x: f32[1, 2]) {
    %codes = Constant u8[1, 1, 8] [185, 0, 0, 0, 0, 0, 0, 0]
    %scales = Constant f32[1] 0.5
    %y = MatMulNBits(%x, %codes, %scales) {K = 2, N = 1, block_size = 16}
    return %y })",
                       {{1, 2}}),
            (Numbers{(9 - 8) * 0.5, (11 - 8) * 0.5}));
}

constexpr const char* kWithoutRule = R"(graph(%x: f32[1, 1, 2], %other: f32[1, 1, 2]) {
  %image = Constant i64[1] [2]
  %block = Constant i64[1] [1]
  %folded = Col2Im(%x, %image, %block) from("fold")
  %y = Sum(%folded, %x, %other)
  return %y })";

TEST(Differentiate, NamesANodeWithoutARule) {
  try {
    GradientAt(kWithoutRule, {});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kUnsupported);
    EXPECT_THAT(error.message(),
                testing::AllOf(HasSubstr("'fold'"), HasSubstr("no gradient rule for Col2Im")));
    EXPECT_NE(error.help(), "");
  }
}

TEST(Differentiate, NeedsNoRuleOffThePathOrWhenLenient) {
  EXPECT_EQ(GradientAt(kWithoutRule, {{1, 2}, {3, 4}}, true), (Numbers{1, 1}));
  const std::unique_ptr<Graph> graph = Parse(kWithoutRule);
  EXPECT_NO_THROW(Differentiate(*graph, {graph->outputs(), {graph->arguments()[1]}}));
}

TEST(Differentiate, GivesEachBackwardNodeItsForwardOrigin) {
  const std::unique_ptr<Graph> graph =
      Parse(R"(graph(%x: f32[2]) { %a = Sin(%x) from("a") %b = Log(%a) from("b") return %b })");
  const Values outputs = graph->outputs();
  const size_t first = graph->node_id_limit();
  Differentiate(*graph, {outputs, graph->arguments()});
  EXPECT_EQ(graph->outputs(), outputs);
  std::vector<std::string> made;
  for (const Node* node : graph->nodes()) {
    if (node->id() >= first) made.push_back(Format("{} {}", node->op().name(), node->origins.at(0)->name));
  }
  EXPECT_THAT(made, testing::ElementsAre("Constant b", "ConstantOfShape b", "Div b", "Cos a", "Mul a"));
}

}  // namespace
}  // namespace tensorsan
