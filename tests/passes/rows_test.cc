// The oracle is the evaluator, run on a whole batch and on each of its rows.
#include "passes/rows.h"

#include <gmock/gmock.h>

#include "ops/evaluator.h"
#include "ops/slicing.h"
#include "passes/graphs.h"

namespace tensorsan::testing {
namespace {

using ::testing::HasSubstr;

constexpr int64_t kRows = 4;  // As many as the other sizes, so that a wrong axis fits too.

// The body makes %y of %x: f32[n, 4, 4], and may use the constants.
Model ModelOf(const std::string& body) {
  Model model;
  model.graph = Parse(
      "graph(%x: f32[n, 4, 4]) {"
      "  %zero = Constant i64[1] [0]  %one = Constant i64[1] [1]  %two = Constant i64[1] [2]"
      "  %last = Constant i64[1] [-1]  %far = Constant i64[1] [9223372036854775807]"
      "  %before = Constant i64[1] [-9223372036854775807]"
      "  %row = Constant f32[4] [1, -2, 3, 5]"
      "  %w = Constant f32[4, 4] [1, 2, 3, 4, -5, 6, 7, 8, 9, -1, 2, 3, 4, 5, -6, 7]" +
      body + " return %y }");
  model.inputs = {{"x", model.graph->arguments()[0]->type}};
  model.outputs = {{"y"}};
  return model;
}

Tensor RowOf(const Tensor& batch, int64_t row) {
  const auto bound = [](int64_t value) { return Tensor::Of({1}, std::vector{value}); };
  return EvaluateOp(Slice{}, std::vector{batch, bound(row), bound(row + 1)}, 1)[0];
}

bool SplitsIntoRows(const Model& model) {
  std::mt19937 random(1);
  const Tensor batch = RandomTensor(ElementType::kF32, {kRows, 4, 4}, random);
  try {
    const Tensor whole = EvaluateGraph(*model.graph, {batch})[0];
    if (whole.rank() == 0 || whole.shape()[0] != kRows) return false;
    for (int64_t row = 0; row < kRows; ++row) {
      if (!AreClose(EvaluateGraph(*model.graph, {RowOf(batch, row)}), {RowOf(whole, row)})) return false;
    }
  } catch (const Error&) {
    return false;
  }
  return true;
}

bool Runs(const Model& model, int64_t rows) {
  try {
    return !EvaluateGraph(*model.graph, {Tensor::Zeros(ElementType::kF32, {rows, 4, 4})}).empty();
  } catch (const Error&) {
    return false;
  }
}

// Each pair differs in little: the first keeps rows apart, and the second does not.
const std::pair<const char*, const char*> kTwins[] = {
    {"%y = Softmax(%x) {axis = 1}", "%y = Softmax(%x) {axis = 0}"},
    {"%m = ReduceMean(%x, %two) %y = Sub(%x, %m)", "%m = ReduceMean(%x, %zero) %y = Sub(%x, %m)"},
    {"%m = ReduceMax(%x, %two) %y = Sub(%x, %m)", "%m = ReduceMax(%x, %two) {keepdims = 0} %y = Sub(%x, %m)"},
    {"%y = ArgMax(%x) {axis = 1}", "%i = ArgMax(%x) {axis = 0, keepdims = 0} %y = Identity(%i)"},
    {"%y = Add(%x, %w)", "%t = Unsqueeze(%w, %one) %y = Add(%x, %t)"},
    {"%y = MatMul(%x, %w)", "%t = Transpose(%x) {perm = [1, 2, 0]} %y = MatMul(%t, %w)"},
    {"%y = MatMul(%row, %x)", "%t = Transpose(%x) {perm = [1, 0, 2]} %y = MatMul(%row, %t)"},
    {"%r = MatMul(%x, %row) %y = Gemm(%r, %w, %row) {transB = 1}",
     "%r = MatMul(%x, %row) %y = Gemm(%r, %r) {transB = 1}"},
    {"%y = Einsum(%x, %x) {equation = \"bij,bjk->bik\"}",
     "%y = Einsum(%x, %x) {equation = \"bij,cjk->bik\"}"},
    {"%y = Slice(%x, %last, %before, %one, %last)", "%y = Slice(%x, %last, %before, %zero, %last)"},
    {"%y = Slice(%x, %zero, %far, %zero)", "%y = Slice(%x, %zero, %two, %zero)"},
    {"%p = Constant i64[6] [0, 1, 0, 0, -1, 0] %y = Pad(%x, %p)",
     "%p = Constant i64[6] [1, 0, 0, -1, 0, 0] %y = Pad(%x, %p)"},
    {"%y = Concat(%x, %x) {axis = 2}",
     "%c = Concat(%x, %x) {axis = 0} %s = Constant i64[2] [-1, 32] %y = Reshape(%c, %s)"},
    {"%s = Constant i64[2] [-1, 4] %f = Reshape(%x, %s) %g = MatMul(%f, %w) %n = Shape(%x) %y = Reshape(%g, "
     "%n)",
     "%t = Transpose(%x) {perm = [1, 0, 2]} %n = Shape(%x) %y = Reshape(%t, %n)"},
    {"%n = Shape(%x) {start = 2} %f = Cast(%n) {to = 1} %y = Div(%x, %f)",
     "%n = Shape(%x) {end = 1} %f = Cast(%n) {to = 1} %y = Div(%x, %f)"},
    {"%n = Shape(%x) %e = Expand(%w, %n) %y = Concat(%e, %x) {axis = 1}",
     "%n = Shape(%x) {end = 1} %r = Range(%zero, %n, %one) %y = Gather(%w, %r)"},
    {"%i = ArgMax(%x) {axis = 2} %y = Gather(%w, %i)", "%i = ArgMax(%x) {axis = 2} %y = Gather(%x, %i)"},
    {"%i = ArgMax(%x) {axis = 2} %y = GatherElements(%x, %i) {axis = 2}",
     "%i = ArgMax(%x) {axis = 2} %y = GatherElements(%x, %i) {axis = 0}"},
    {"%y, %i = MaxPool(%x) {kernel_shape = [2]}", "%v, %y = MaxPool(%x) {kernel_shape = [2]}"},
    {"%y = LayerNormalization(%x, %row)", "%y = LayerNormalization(%x, %row) {axis = 0}"},
    {"%a = Constant i64[] 1 %y = CumSum(%x, %a)", "%a = Constant i64[] 0 %y = CumSum(%x, %a)"},
    {"%s = Constant f32[] 0.01 %y = QuantizeLinear(%x, %s)", "%y, %s, %z = DynamicQuantizeLinear(%x)"},
    {"%u = Unsqueeze(%w, %zero) %y, %h = RNN(%x, %u, %u) {layout = 1}",
     "%u = Unsqueeze(%w, %zero) %y, %h = RNN(%x, %u, %u)"},
    {"%u = Unsqueeze(%w, %zero) %t = Transpose(%x) {perm = [1, 0, 2]} %s, %h = RNN(%t, %u, %u) "
     "%y = Squeeze(%h, %zero)",
     "%u = Unsqueeze(%w, %zero) %s, %h = RNN(%x, %u, %u) %y = Squeeze(%h, %zero)"},
    {"%e = Constant i64[1] [1000000000] %y = Slice(%x, %zero, %e, %zero)",
     "%e = Constant i64[1] [1000000000] %y = Slice(%x, %one, %e, %zero)"},
    {"%n = Shape(%x) {end = 1} %a = Mul(%n, %two) %q = Div(%a, %n) %f = Cast(%q) {to = 1} %y = Mul(%x, %f)",
     "%n = Shape(%x) {end = 1} %a = Add(%n, %two) %q = Div(%a, %n) %f = Cast(%q) {to = 1} %y = Mul(%x, %f)"},
    {"%k = Constant i64[4] [1, 2, 3, 4] %c = CastLike(%k, %x) %y = Mul(%x, %c)",
     "%k = Shape(%x) {end = 1} %c = CastLike(%k, %x) %y = Mul(%x, %c)"},
};

// These may also use %rows: i64[n, 1], which holds each row's number, and %four: i64[4], which counts.
const std::pair<const char*, const char*> kNumberedTwins[] = {
    {"%y = Gather(%x, %rows)", "%y = Gather(%w, %rows)"},
    {"%s = Shape(%rows) %y = Expand(%one, %s)", "%y = Identity(%rows)"},
    {"%i = Mul(%rows, %zero) %s = Shape(%i) %y = Expand(%two, %s)",
     "%i = Mul(%rows, %zero) %y = Gather(%x, %i)"},
    {"%f = Flatten(%x) {axis = 2} %k = Constant i64[1] [4] %s = Mul(%rows, %k) %i = Add(%four, %s) "
     "%y = Gather(%f, %i)",
     "%f = Flatten(%x) {axis = 2} %s = Mul(%rows, %two) %i = Add(%four, %s) %y = Gather(%f, %i)"},
    {"%f = Flatten(%x) {axis = 2} %k = Constant i64[1] [4] %s = Mul(%k, %rows) %i = Add(%s, %four) "
     "%y = Gather(%f, %i)",
     "%f = Flatten(%x) {axis = 2} %k = Constant i64[1] [4] %s = Mul(%k, %rows) %i = Add(%s, %last) "
     "%y = Gather(%f, %i)"},
    {"%m = MatMul(%x, %row) %j = ArgMax(%m) {axis = 1} %i = Concat(%rows, %j) {axis = 1} %y = GatherND(%x, "
     "%i)",
     "%m = MatMul(%x, %row) %j = ArgMax(%m) {axis = 1} %i = Concat(%j, %rows) {axis = 1} %y = GatherND(%x, "
     "%i)"},
    {"%s = Shape(%rows) %j = Expand(%one, %s) %i = Concat(%rows, %j) {axis = -1} %y = GatherND(%x, %i)",
     "%i = Concat(%rows, %rows) {axis = -1} %y = GatherND(%x, %i)"},
    {"%d = Gather(%x, %rows) %y = Gather(%d, %rows)", "%d = Add(%rows, %four) %y = Gather(%d, %rows)"},
};

void ExpectTwins(const std::string& apart, const std::string& mixing) {
  EXPECT_EQ(FindRows(ModelOf(apart)).obstacle, "") << apart;
  EXPECT_TRUE(SplitsIntoRows(ModelOf(apart))) << apart;
  EXPECT_FALSE(FindRows(ModelOf(mixing)).independent()) << mixing;
  EXPECT_FALSE(SplitsIntoRows(ModelOf(mixing))) << mixing;
}

TEST(Rows, TellsTwinsApart) {
  for (const auto& [apart, mixing] : kTwins) ExpectTwins(apart, mixing);
}

TEST(Rows, LetsARowsNumberPickOnlyThatRow) {
  const std::string counts =
      "%n = Shape(%x) {end = 1} %r = Range(%zero, %n, %one) %rows = Unsqueeze(%r, %one) "
      "%m4 = Shape(%x) {start = 2} %four = Range(%zero, %m4, %one) ";
  for (const auto& [apart, mixing] : kNumberedTwins) ExpectTwins(counts + apart, counts + mixing);
}

TEST(Rows, NamesTheObstacle) {
  EXPECT_THAT(FindRows(ModelOf("%s = Softmax(%x) {axis = 0} from(\"pick\") %y = Relu(%s)")).obstacle,
              HasSubstr("'pick'"));
  EXPECT_THAT(FindRows(ModelOf("%r = RandomNormalLike(%row) %y = Add(%x, %r)")).obstacle,
              HasSubstr("from run to run"));
  EXPECT_THAT(FindRows(ModelOf("%y = Relu(%w)")).obstacle, HasSubstr("output 'y'"));
  Model stateful = ModelOf("%y = Relu(%x)");
  stateful.outputs[0].feeds = "x";
  EXPECT_THAT(FindRows(stateful).obstacle, HasSubstr("state 'x'"));
}

TEST(Rows, IgnoresMixingThatNoOutputSees) {
  EXPECT_TRUE(FindRows(ModelOf("%s = Softmax(%x) {axis = 0} %y = Relu(%x)")).independent());
}

TEST(Rows, ProvesNothingFalseOfRandomChains) {
  // Each step makes {0} of {1}, and may read the earlier value {2} and the axis {3}.
  const std::vector<std::string> steps = {
      "{0} = Transpose({1}) {{perm = [1, 0, 2]}}",
      "{0} = Transpose({1}) {{perm = [0, 2, 1]}}",
      "{0} = Transpose({1}) {{perm = [2, 0, 1]}}",
      "{0} = Softmax({1}) {{axis = {3}}}",
      "{0} = Mul({1}, {2})",
      "{0} = MatMul({1}, {2})",
      "{0} = MatMul(%w, {1})",
      "{0} = Add({1}, %row)",
      "{0} = Trilu({1})",
      "{0}s = Shape({2}) {0} = Reshape({1}, {0}s)",
      "{0}s = Shape({2}) {0} = Expand({1}, {0}s)",
      "{0}a = Constant i64[1] [{3}] {0} = ReduceSum({1}, {0}a)",
      "{0}a = Constant i64[1] [{3}] {0} = Slice({1}, %last, %before, {0}a, %last)",
      "{0}f = Flatten({1}) {{axis = {3}}} {0}g = Softmax({0}f) {0}s = Shape({1}) {0} = Reshape({0}g, {0}s)",
  };
  std::mt19937 random(7);
  int proven = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string body = " %v0 = Identity(%x)";
    const size_t length = 1 + random() % 4;
    for (size_t i = 1; i <= length; ++i) {
      const std::string& step = steps[random() % steps.size()];
      const std::string earlier = Format("%v{}", random() % i);
      body += " " + fmt::format(fmt::runtime(step), Format("%v{}", i), Format("%v{}", i - 1), earlier,
                                random() % 3);
    }
    const Model model = ModelOf(Format("{} %y = Identity(%v{})", body, length));
    if (!FindRows(model).independent() || (!Runs(model, 1) && !Runs(model, kRows))) continue;
    ++proven;
    EXPECT_TRUE(SplitsIntoRows(model)) << body;
  }
  EXPECT_GT(proven, 1000);
}

}  // namespace
}  // namespace tensorsan::testing
