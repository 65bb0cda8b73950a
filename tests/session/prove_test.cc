#include "sanitize/prove/prove.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "report/proof_report.h"
#include "session/fuzz_random.h"
#include "session/fuzz_values.h"
#include "session/model_text.h"
#include "session/session.h"
#include "session/text_model.h"
#include "tensor/convert.h"

namespace tensorsan::testing {
namespace {

using enum ElementType;
using ::testing::HasSubstr;

// Each step takes $x and $y, and gives @r, all of shape [batch, 4, 4]. @ makes a name unique, and W(n) is n
// random numbers.
std::vector<std::string> Steps() {
  const std::string last = "@last = Constant i64[1] -1 ";
  const std::string rms = last + "@two = Constant f32[] 2.0 @eps = Constant f32[] EPSILON ";
  const std::string project =
      " @g = Constant f32[4] W(4) @s = Mul(@n, @g) @w = Constant f32[4, 4] W(16) @r = MatMul(@s, @w)";
  const std::string weights = "@w = Constant f32[4, 4] W(16) @b = Constant f32[4] W(4) ";
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): long steps span lines.
  std::vector<std::string> steps = {
      weights + "@r = MatMul($x, @w)",
      weights + "@t = Transpose(@w) @m = MatMul($x, @t) @r = Add(@m, @b)",
      weights +
          "@f = Flatten($x) {axis = 2} @g = Gemm(@f, @w, @b) {alpha = -0.5, beta = 2.0, transB = 1} @s = "
          "Shape($x) @r = Reshape(@g, @s)",
      weights + "@n = LayerNormalization($x, @b, @b) @r = MatMul(@n, @w)",
      weights + "@n = RMSNormalization($x, @b) @a = Add(@n, $y) @r = MatMul(@a, @w)",
      weights + "@r = LayerNormalization($x, @w) {axis = 1}",
      weights + "@r = InstanceNormalization($x, @b, @b)",
      weights + "@r = GroupNormalization($x, @b, @b) {num_groups = 2}",
      weights + "@v = Abs(@b) @r = BatchNormalization($x, @b, @b, @b, @v)",
      weights + "@r = Mul($x, @b)",
      weights + "@n = LpNormalization($x)" + " @r = MatMul(@n, @w)",
      "@c = Constant f32[4, 1] W(4) @r = Sub($x, @c)",
      "@w = Constant f32[4, 2, 3] W(24) @b = Constant f32[4] W(4) @r = Conv($x, @w, @b) {group = 2, pads = "
      "[1, 1]}",
      "@w = Constant f32[4, 4, 1] W(16) @r = Conv($x, @w)",
      "@w = Constant f32[4, 2, 3] W(24) @r = ConvTranspose($x, @w) {group = 2, pads = [1, 1]}",
      "@r = MatMul($x, $y)",
      "@r = Einsum($x, $y) {equation = \"bij,bkj->bik\"}",
      "@p = Softmax($x) @r = MatMul(@p, $y)",
      "@p = Softmax($x) {axis = 1} @r = MatMul(@p, $y)",
      "@p = Softmax($x) @t = Transpose(@p) {perm = [0, 2, 1]} @r = MatMul(@t, $y)",
      "@c = Less($x, $y) @m = Constant f32[] -inf @s = Where(@c, $x, @m) @p = Softmax(@s) @n = IsNaN(@p) @z "
      "= Constant f32[] 0.0 @r = Where(@n, @z, @p)",
      "@c = Greater($x, $y) @m = Constant f32[] -inf @r = Where(@c, @m, $y)",
      rms +
          "@q = Pow($x, @two) @m = ReduceMean(@q, @last) @e = Add(@m, @eps) @d = Sqrt(@e) @i = "
          "Reciprocal(@d) @n = Mul($x, @i)" +
          project,
      rms +
          "@u = ReduceMean($x, @last) @c = Sub($x, @u) @q = Mul(@c, @c) @m = ReduceMean(@q, @last) @e = "
          "Add(@eps, @m) @d = Sqrt(@e) @n = Div(@c, @d)" +
          project,
      rms + "@q = Pow($x, @two) @m = ReduceSum(@q, @last) @e = Add(@m, @eps) @d = Sqrt(@e) @r = Div($y, @d)",
      rms +
          "@a = Constant i64[1] 1 @q = Mul($x, $x) @m = ReduceMean(@q, @a) @e = Add(@m, @eps) @d = Sqrt(@e) "
          "@n = Div($x, @d)" +
          project,
      rms + "@l = ReduceL2($x, @last) @d = Clip(@l, @eps) @n = Div($x, @d)" + project,
      rms + "@l = ReduceL2($x, @last) @top = Constant f32[] 10.0 @d = Clip(@l, @eps, @top) @n = Div($x, @d)" +
          project,
      "@r = Transpose($x) {perm = [0, 2, 1]}",
      "@i = Constant i64[4] [3, 0, 0, 1] @r = Gather($x, @i) {axis = 1}",
      "@i = Constant i64[4] [3, 0, 0, 1] @r = Gather($x, @i) {axis = 2}",
      last + "@e = Constant i64[1] -9 @r = Slice($x, @last, @e, @last, @last)",
      "@a, @b = Split($x) {axis = 2, num_outputs = 2} @r = Concat(@b, @a) {axis = 2}",
      "@p = Constant i64[6] [0, 0, 1, 0, 0, -1] @r = Pad($x, @p)",
      "@r = MaxPool($x) {kernel_shape = [3], pads = [1, 1]}",
      "@r = AveragePool($x) {kernel_shape = [3], pads = [1, 1], count_include_pad = 1}",
      "@g = GlobalAveragePool($x) @r = Mul(@g, $y)",
      "@a = Constant i64[] 0 @r = CumSum($x, @a)",
      "@i = Cast($x) {to = i8} @j = Mul(@i, @i) @r = Cast(@j) {to = f32}",
      "@i = Cast($x) {to = bool} @j = Not(@i) @r = Cast(@j) {to = f32}",
      "@l = Constant f32[] -0.5 @h = Constant f32[] 6.0 @r = Clip($x, @l, @h)",
      "@e = Constant f32[] 3.0 @r = Pow($x, @e)",
      "@r = Mod($x, $y) {fmod = 1}",
      "@r = LRN($x) {size = 3, alpha = 0.5, bias = 0.1}",
      "@s = Constant f32[3] [1.0, 1.0, 2.0] @u = Resize($x, _, @s) {mode = \"linear\"} @h = Constant f32[3] "
      "[1.0, 1.0, 0.5] @r = Resize(@u, _, @h) {mode = \"linear\", antialias = 1}",
      "@a = ReduceMin($x) {keepdims = 0} @e = Constant f32[] 3.0 @d = Constant f32[] 0.3 @l = Less(@a, @d) "
      "@t = Cast(@l) {to = f32} @g = Range(@t, @e, @d) @m = ReduceSum(@g) @r = Add(@m, $y)",
      "@s = Constant f32[4] W(4) @z = Constant i8[4] [-128, 0, 5, 127] @q = QuantizeLinear($x, @s, @z) @r = "
      "DequantizeLinear(@q, @s, @z)",
      "@l = Less($x, $y) @i = Cast(@l) {to = i64} @r = ScatterElements($x, @i, $y) {axis = 1}",
      "@l = Less($x, $y) @i = Cast(@l) {to = i64} @r = ScatterElements($x, @i, $y) {axis = 2, reduction = "
      "\"add\"}",
      "@m = ReduceMax($x) {keepdims = 0} @z = Constant f32[] 0.5 @c = Less(@m, @z) @r = If(@c) "
      "region() captures(%x = $x) { @e = Exp(%x) return @e } region() captures(%y = $y) { @n = Neg(%y) "
      "return @n }",
      "@t = Constant i64[] 3 @r = Loop(@t, _, $x) region(%i, %go, %s) captures(%y = $y) { @n = Add(%s, %y) "
      "return %go, @n }",
      "@t = Size($x) @r = Loop(@t, _, $x) region(%i, %go, %s) captures(%y = $y) { @n = Sub(%s, %y) return "
      "%go, @n }",
  };
  // NOLINTEND(bugprone-suspicious-missing-comma)
  for (const char* op :
       {"Relu",      "Neg",  "Abs",        "Sign",       "Floor",       "Round",          "Exp",
        "Log",       "Sqrt", "Reciprocal", "Sigmoid",    "HardSigmoid", "Softplus",       "Tanh",
        "Erf",       "Asin", "Acos",       "Atanh",      "Sinh",        "Cosh",           "Softsign",
        "LeakyRelu", "Elu",  "Selu",       "Celu",       "Gelu",        "HardSwish",      "Mish",
        "Swish",     "Sin",  "Tan",        "LogSoftmax", "Trilu",       "ThresholdedRelu"}) {
    steps.push_back(Format("@r = {}($x)", op));
  }
  for (const auto& [op, rows] : {std::pair("RNN", 4), std::pair("GRU", 12), std::pair("LSTM", 16)}) {
    const std::string layer = Format(
        "@w = Constant f32[1, {0}, 4] W({1}) @u = Constant f32[1, {0}, 4] W({1}) "
        "@a = Constant i64[1] 0 @f = ReduceMax($y, @a) ",
        rows, 4 * rows);
    steps.push_back(
        layer +
        Format(
            "@o = {}($x, @w, @u, _, _, @f) {{hidden_size = 4}} @b = Constant i64[1] 1 @r = Squeeze(@o, @b)",
            op));
    if (rows == 16)
      steps.push_back(layer +
                      "@o, @h, @c = LSTM($x, @w, @u, _, _, @f, @f) {hidden_size = 4} @r = Add(@c, $y)");
  }
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu", "Sum", "Mean"})
    steps.push_back(Format("@r = {}($x, $y)", op));
  for (const char* op : {"Sum", "Mean", "Max", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"}) {
    for (const int axis : {0, 2})
      steps.push_back(Format("@a = Constant i64[1] {} @m = Reduce{}($x, @a) @r = Add(@m, $y)", axis, op));
  }
  return steps;
}

std::string RandomGraphText(const std::vector<std::string>& steps, FuzzRandom& random) {
  std::string text = "graph(%in: f32[batch, 4, 4]) {\n";
  std::vector<std::string> values = {"%in"};
  for (int number = 0; number < 5; ++number) {
    const std::string step = random.Among(steps);
    const std::string other = random.Among(values);
    const double scale = random.Among(std::array{0.1, 1.0, 1.0, 30.0});
    for (size_t i = 0; i < step.size(); ++i) {
      if (step[i] == '@') {
        text += Format("%s{}.", number);
      } else if (step[i] == '$') {
        text += step[++i] == 'x' ? values.back() : other;
      } else if (step.compare(i, 7, "EPSILON") == 0) {
        text += random.Among(std::array{"1e-5", "1e-7", "1e-12", "0.0"});
        i += 6;
      } else if (step.compare(i, 2, "W(") == 0) {
        const std::vector<int> places(std::stoi(step.substr(i + 2)));
        text +=
            "[" +
            Join(places, ", ", [&](int) { return Format("{:.4f}", scale * (2 * random.Fraction() - 1)); }) +
            "]";
        i = step.find(')', i);
      } else {
        text += step[i];
      }
    }
    values.push_back(Format("%s{}.r", number));
    text += "\n";
  }
  return text + "return " + values.back() + " }";
}

// The graph in a 16-bit type, but for the scales of Resize, which are always float32.
std::string Declared(std::string text, ElementType type) {
  for (size_t at = 0; (at = text.find("f32", at)) != std::string::npos; ++at) {
    if (text.compare(at, 6, "f32[3]") != 0) text.replace(at, 3, type == kF16 ? "f16" : "bf16");
  }
  return text;
}

Tensor Rounded(const Tensor& tensor, ElementType type) {
  return tensor.element() == kF32 ? Convert(Convert(tensor, type), kF32) : tensor;
}

bool IsFinite(const Tensor& tensor) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.FloatAt(i))) return false;
  }
  return true;
}

// Runs the tuned kernels with each result rounded to `type`, and holds each node to what the proof claims.
void ExpectSound(const Session& session, const Proof& proof, const Tensor& input, ElementType type) {
  std::map<const Origin*, const NodeProof*> claims;
  for (const NodeProof& node : proof.nodes) claims[node.origin.get()] = &node;
  bool an_open_node_failed = false;
  session.Observe({Rounded(input, type)}, [&](const Node& node, int, const std::vector<Tensor>& operands,
                                              std::vector<Tensor>& results) {
    for (Tensor& result : results) result = Rounded(result, type);
    if (!IsFloat(results[0].element()) || operands.empty() || !node.regions().empty()) return;
    ASSERT_TRUE(claims.contains(node.origins[0].get())) << Describe(node);
    const NodeProof& claim = *claims[node.origins[0].get()];
    if (claim.verdict == Verdict::kOpen) an_open_node_failed |= !IsFinite(results[0]);
    if (an_open_node_failed && claim.verdict != Verdict::kProved) return;
    if (std::ranges::all_of(operands, IsFinite)) {
      ASSERT_TRUE(IsFinite(results[0])) << Describe(node);
    }
    const Interval bounds = Stored(claim.bounds, type);
    for (int64_t i = 0; i < results[0].size(); ++i) {
      ASSERT_TRUE(bounds.Contains(results[0].FloatAt(i)))
          << Describe(node) << " gives " << results[0].FloatAt(i) << ", outside " << bounds.low << " to "
          << bounds.high;
    }
  });
}

void ExpectNoFindingAtProvedNodes(const Session& session, const Proof& proof, const Tensor& input) {
  using enum FindingKind;
  for (const Finding& finding : session.Check({input}, {.as = proof.as}).findings) {
    if (finding.kind != kNan && finding.kind != kInf && finding.kind != kOverflow) continue;
    for (const NodeProof& node : proof.nodes) {
      EXPECT_FALSE(node.verdict == Verdict::kProved && node.origin->name == finding.origin.name)
          << finding.origin.name << ": " << finding.message;
    }
  }
}

// --gtest_random_seed=N gives other graphs.
TEST(Prove, BoundsHoldInRealRunsOfRandomGraphs) {
  constexpr uint64_t kGraphs = 1500;
  const std::vector<std::string> steps = Steps();
  std::map<Verdict, int64_t> verdicts;
  for (uint64_t seed = 0; seed < kGraphs && !HasFailure(); ++seed) {
    FuzzRandom random(seed + kGraphs * static_cast<uint64_t>(GTEST_FLAG_GET(random_seed)));
    std::string text = RandomGraphText(steps, random);
    const ElementType type = random.Among(std::array{kF16, kF16, kBF16, kF32});
    const bool is_declared = type != kF32 && random.Below(4) == 0;
    if (is_declared) text = Declared(text, type);
    const double scale =
        random.Among(std::array{2e-4, 5e-4, 0.01, 1.0, 1.0, 8.0, 300.0, 3e4, type == kF16 ? 2.0 : 1e19});
    const double low = scale * random.Among(std::array{-1.0, -1.0, -0.1, 0.0, 0.5, 1.0});
    const InputRange range{"in", kF32, low, scale, InputRange::Source::kUser};
    SCOPED_TRACE(Format("seed {}, {} from {} to {}\n{}", seed, type, low, scale, text));
    const Session session(ModelFromText(text), {.threads = 1});
    const Proof proof = Prove(session.model(), IntervalsOf({range}), type == kF32 ? kUnknown : type);
    for (const NodeProof& node : proof.nodes) ++verdicts[node.verdict];
    for (int run = 0; run < 12 && !HasFailure(); ++run) {
      const Tensor start = Refitted(Tensor::Zeros(kF32, {1, 4, 4}), {1 + random.Below(3), 4, 4}, range);
      const Tensor drawn = Mutated(DrawValues(start, range, random).tensor, range, random);
      const Tensor input = is_declared ? Convert(drawn, type) : drawn;
      ExpectSound(session, proof, input, type);
      if (run == 0) ExpectNoFindingAtProvedNodes(session, proof, input);
    }
  }
  EXPECT_GT(verdicts[Verdict::kProved], 3 * verdicts[Verdict::kOpen]);
  EXPECT_GT(verdicts[Verdict::kConditional], 100);
}

TEST(Prove, JudgesTheLastNode) {
  using enum Verdict;
  const std::string square = "%last = Constant i64[1] -1 %q = Mul(%x, %x) %m = ReduceMean(%q, %last) ";
  const std::string divide = " %e = Add(%m, %eps) %d = Sqrt(%e) %y = Div(%x, %d)";
  const std::string loop = " %l = Loop(%t, _, %x) region(%i, %go, %s) captures(%x) { %n = ";
  const struct {
    std::string body;
    double reach;
    Verdict verdict;
    double most = kUnlimited;  // The result's bounds are no wider.
  } cases[] = {
      {"%y = Mul(%x, %x)", 255, kProved},
      {"%y = Mul(%x, %x)", 256, kOpen},
      {"%q = Mul(%x, %x) %y = Sqrt(%q)", 100, kProved, 101},
      {"%y = Sqrt(%x)", 1, kOpen},
      {"%y = Tan(%x)", 0.1, kOpen},
      {"%e = Exp(%x) %y = Tanh(%e)", 20, kConditional, 1},
      {square + "%eps = Constant f32[] 1e-6" + divide, 100, kProved, 8.5},
      {square + "%eps = Constant f32[] 1e-12" + divide, 100, kOpen, 20},  // In float16, this epsilon is zero.
      {"%g = Constant f32[64] 1.0 %n = LayerNormalization(%x, %g) %w = Constant f32[64, 2] 1.0 %y = "
       "MatMul(%n, %w)",
       6e4, kProved, 65},
      {"%t = Transpose(%x) %s = MatMul(%x, %t) %p = Softmax(%s) %y = MatMul(%p, %x)", 10, kProved, 13},
      {"%t = Transpose(%x) %y = MatMul(%t, %x)", 1, kOpen},  // The rows are of any number.
      {"%a = Constant i64[1] 0 %y = ReduceMean(%x, %a)", 1, kProved, 1.1},
      {"%a = Constant i64[1] 0 %b = Constant i64[1] 1 %z = Constant i64[1] 99999 %s = Slice(%x, %b, %z, %a) "
       "%y = ReduceMean(%s, %a)",
       1, kOpen},
      {"%t = Constant i64[] 5" + loop + "Add(%s, %x) return %go, %n }", 1, kProved, 6},
      {"%t = Size(%x)" + loop + "Add(%s, %s) return %go, %n }", 1, kOpen},
      {"%t = Size(%x)" + loop + "Tanh(%s) return %go, %n }", 5, kProved, 1},
  };
  for (const auto& [body, reach, verdict, most] : cases) {
    const char* result = body.ends_with("}") ? "%l" : "%y";
    const Model model = ModelFromText("graph(%x: f32[rows, 64]) { " + body + " return " + result + " }");
    const NodeProof last = Prove(model, {Interval::Around(reach)}, kF16).nodes.back();
    EXPECT_EQ(last.verdict, verdict) << body;
    EXPECT_LE(last.bounds.magnitude(), most) << body;
  }
}

TEST(Prove, ClampsAConstantUnlessToldNotTo) {
  const Model model =
      ModelFromText("graph(%x: f32[2]) { %big = Constant f32[] 1e9 %y = Mul(%x, %big) return %y }");
  EXPECT_EQ(Prove(model, {Interval{0, 1}}, kF16).Count(Verdict::kOpen), 0);
  const Proof plain = Prove(model, {Interval{0, 1}}, kF16, /*clamp=*/false);
  EXPECT_EQ(plain.Count(Verdict::kOpen), 2);
  EXPECT_THAT(ProofAsText(plain), ::testing::ContainsRegex("big +weight +overflows"));
  EXPECT_THAT(ProofAsJson(plain),
              HasSubstr(R"("node":"y","op":"Mul","source":null,"type":"float16","verdict":"open")"));
}

TEST(Prove, ProvesTheExampleUpToItsFaultyPooling) {
  const Model model = LoadModel("../../examples/text_classifier/model.onnx");
  const Proof proof = Prove(model, IntervalsOf(ResolveRanges(model, {}, {})), kF16);
  EXPECT_GT(proof.Count(Verdict::kProved), std::ssize(proof.nodes) * 2 / 3) << ProofAsText(proof);
  const auto first = std::ranges::find(proof.nodes, Verdict::kOpen, &NodeProof::verdict);
  ASSERT_NE(first, proof.nodes.end());
  EXPECT_THAT(first->origin->scope, HasSubstr("pooling")) << ProofAsText(proof);
}

}  // namespace
}  // namespace tensorsan::testing
