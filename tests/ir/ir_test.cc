#include <array>
#include <cmath>
#include <random>

#include "ir/builder.h"
#include "ir/text_printer.h"
#include "ir/toy_ops.h"
#include "ir/verifier.h"

namespace tensorsan {
namespace {

using toy::FailsWith;
using toy::Parse;

// A size, beside the plain integers that it takes for each of a few settings of its symbols.
struct Expression {
  static constexpr int kSettings = 12;
  Dim dim;
  std::array<int64_t, kSettings> values{};
};

int64_t SymbolValue(int symbol, int setting) {
  return std::array{setting % 3, setting / 3, 7 * setting % 11}[symbol];
}

int64_t Floor(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

Expression RandomExpression(std::mt19937& random, int depth) {
  Expression result;
  if (depth == 0) {
    const int choice = static_cast<int>(random() % 10);
    result.dim = choice < 6 ? Dim::Symbol(std::string(1, "abc"[choice % 3])) : Dim(choice * 2 - 14);
    for (int i = 0; i < Expression::kSettings; ++i) {
      result.values[i] = choice < 6 ? SymbolValue(choice % 3, i) : result.dim.constant();
    }
    return result;
  }
  Expression a = RandomExpression(random, static_cast<int>(random() % depth));
  const Expression b = RandomExpression(random, static_cast<int>(random() % depth));
  const size_t operation = random() % 7;
  const int64_t divisor = std::array{2, 3, 4, -2}[random() % 4];
  if (operation == 6 && std::ranges::count(b.values, 0) > 0) return a;
  result.dim = std::array{a.dim + b.dim,         a.dim - b.dim,     a.dim * b.dim,
                          Min(a.dim, b.dim),     Max(a.dim, b.dim), FloorDiv(a.dim, divisor),
                          FloorDiv(a.dim, b.dim)}[operation];
  for (int i = 0; i < Expression::kSettings; ++i) {
    const int64_t x = a.values[i];
    const int64_t y = b.values[i];
    result.values[i] = std::array{x + y,
                                  x - y,
                                  x * y,
                                  std::min(x, y),
                                  std::max(x, y),
                                  Floor(x, divisor),
                                  y != 0 ? Floor(x, y) : 0}[operation];
  }
  return result;
}

// Puts numbers for the symbols in the printed form, which the parser then folds to one.
int64_t Evaluate(const Dim& dim, int setting) {
  constexpr int64_t kOffset = int64_t{1} << 40;  // A size may not be negative.
  const std::string form = dim.ToString();
  std::string text;
  for (size_t i = 0; i < form.size(); ++i) {
    const bool symbol = form[i] >= 'a' && form[i] <= 'c' && (i == 0 || form[i - 1] != 'm');
    text += symbol ? Format("{}", SymbolValue(form[i] - 'a', setting)) : std::string(1, form[i]);
  }
  const auto graph = Parse(Format("version 1 graph(%x: f32[{} + {}]) {{ return }}", text, kOffset));
  return graph->arguments()[0]->type.dim(0).constant() - kOffset;
}

TEST(Dim, AgreesWithPlainIntegers) {
  std::mt19937 random(1);
  int checked = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    const Expression e = RandomExpression(random, 5);
    if (e.dim.ToString().find('?') != std::string::npos) continue;
    for (int i = 0; i < Expression::kSettings; ++i) {
      ASSERT_EQ(Evaluate(e.dim, i), e.values[i]) << e.dim.ToString() << " in setting " << i;
      ASSERT_TRUE(!e.dim.IsNonNegative() || e.values[i] >= 0) << e.dim.ToString();
    }
    ++checked;
  }
  EXPECT_GT(checked, 1400);
}

TEST(Dim, EqualityAndConflictHoldInEverySetting) {
  std::mt19937 random(2);
  int equal = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Expression a = RandomExpression(random, 2);
    const Expression b = RandomExpression(random, 2);
    equal += a.dim == b.dim ? 1 : 0;
    for (int i = 0; i < Expression::kSettings; ++i) {
      ASSERT_FALSE(a.values[i] == b.values[i] ? Conflict(a.dim, b.dim) : a.dim == b.dim)
          << a.dim.ToString() << " and " << b.dim.ToString();
    }
  }
  EXPECT_GT(equal, 20);
}

TEST(Dim, HasOneFormForEqualSizes) {
  const Dim n = Dim::Symbol("n");
  const Dim m = Dim::Symbol("m");
  const std::pair<Dim, std::string> cases[] = {
      {(n + 1) * (n - 1), "n*n - 1"},
      {FloorDiv(n * m * 12, m * 4), "3*n"},
      {FloorDiv(n * 4 + 3, 2), "2*n + 1"},
      {CeilDiv(n, 2), "floordiv(n + 1, 2)"},
      {Min(n, INT64_MAX), "n"},
      {Max(n, 0), "n"},
      {Min(Min(n + 1, m), n), "min(m, n)"},
      {*Broadcast(*Broadcast(n, m), n), "broadcast(m, n)"},
      {*Broadcast(n, 5), "5"},
      {Dim(INT64_MAX) + 1, "?"},
      {n * INT64_MAX * 2, "?"},
      {FloorDiv(INT64_MIN, -1), "?"},
      {FloorDiv(n, 0), "?"},
  };
  for (const auto& [dim, text] : cases) EXPECT_EQ(dim.ToString(), text);
  EXPECT_FALSE(Broadcast(2, 3));
  EXPECT_NE(Dim::Unknown(), Dim::Unknown());
}

TEST(Dim, StaysShortThroughManyLayers) {
  Dim size = Dim::Symbol("n");
  for (int layer = 0; layer < 500; ++layer) size = FloorDiv(size * size + 1, 3);
  EXPECT_LT(size.ToString().size(), 2000);
  EXPECT_TRUE(size.IsNonNegative());
}

TEST(TensorType, MergesAndConflicts) {
  const TensorType a = TensorType::Of(ElementType::kF32, {2, 3});
  const TensorType b = TensorType::Of(ElementType::kF32, {2, 4});
  EXPECT_EQ(Describe(Merge(a, b)), "float32[2, ?]");
  EXPECT_EQ(Describe(Merge(a, TensorType::Of(ElementType::kF32, {2}))), "float32[...]");
  EXPECT_TRUE(Conflict(a, b));
  EXPECT_FALSE(Conflict(a, Merge(a, b)));
  EXPECT_FALSE(Conflict(a, {}));
  const TensorType sizes{ElementType::kI32, Dims{2}, Dims{4, 5}};
  EXPECT_TRUE(Identical(sizes.KnownValue(), Tensor::Vector<int32_t>({4, 5})));
}

TEST(Op, ComparesAttributesByTheirBits) {
  EXPECT_TRUE(Op(toy::Any{}).attributes().empty());
  EXPECT_TRUE(
      Identical(Op(toy::Any{.real = NAN, .reals = {NAN}}), Op(toy::Any{.real = NAN, .reals = {NAN}})));
  EXPECT_FALSE(Identical(Op(toy::Any{.real = 0.0F}), Op(toy::Any{.real = -0.0F})));
  EXPECT_FALSE(Identical(Op(toy::Any{.reals = {0.0F}}), Op(toy::Any{.reals = {-0.0F}})));
  EXPECT_THAT([] { toy::Make("Constant", {}); }, FailsWith("'value' is missing"));
  EXPECT_THAT([] { toy::Make("Any", {{"text", std::vector<int64_t>()}}); }, FailsWith("must be a string"));
}

constexpr std::string_view kSample = R"(version 1
graph(%x: f32[2], %y: f32[2]) {
  %a = Add(%x, %y)
  %b = Add(%a, %a)
  %c = Block() region() captures(%a, %b) { return %b } region() captures(%x, %y) { return %x }
  return %c
})";

TEST(Graph, UseListsSurviveRandomEdits) {
  const auto graph = Parse(kSample);
  std::mt19937 random(3);
  for (int step = 0; step < 400; ++step) {
    const std::vector<Node*> nodes = graph->nodes();
    const size_t place = random() % nodes.size();
    Node* node = nodes[place];
    Value* earlier = place == 0 ? graph->arguments()[0] : nodes[random() % place]->result();
    if (const size_t edit = random() % 3; edit == 0) {
      node->SetOperand(random() % 2,
                       Builder(*graph, node->origins, node).Make(toy::Add{}, {earlier, earlier}));
    } else if (edit == 1 || place == 0) {
      node->SetOperand(random() % 2, earlier);
    } else {
      graph->ReplaceUses(node->result(), earlier);
      graph->Erase(node);
    }
    ASSERT_NO_THROW(Verify(*graph)) << PrintGraph(*graph);
  }
}

TEST(Graph, ClonesAndDropsUnusedCaptures) {
  const auto graph = Parse(kSample);
  const auto clone = graph->Clone();
  const std::string before = PrintGraph(*graph);
  EXPECT_EQ(PrintGraph(*clone), before);
  clone->nodes()[2]->RemoveUnusedCaptures();
  Verify(*clone);
  EXPECT_THAT(clone->nodes()[2]->operands(),
              testing::ElementsAre(clone->nodes()[1]->result(), clone->arguments()[0]));
  EXPECT_EQ(PrintGraph(*graph), before);
}

TEST(Verifier, RejectsEachBrokenInvariant) {
  using Nodes = const std::vector<Node*>&;
  const std::pair<void (*)(Graph&, Nodes), std::string> cases[] = {
      {[](Graph&, Nodes n) { n[0]->SetOperand(0, n[1]->result()); }, "not defined before it"},
      {[](Graph&, Nodes n) { n[0]->SetOperand(0, n[2]->region(0).arguments()[0]); }, "not defined before it"},
      {[](Graph& graph, Nodes) { graph.SetOutputs({nullptr}); }, "an output is not defined"},
      {[](Graph&, Nodes n) { n[0]->SetOperand(1, nullptr); }, "may not be omitted"},
      {[](Graph&, Nodes n) { n[0]->origins.clear(); }, "no origin"},
      {[](Graph&, Nodes n) { n[1]->result()->type.shape = Dims{3}; }, "its shape rule gives float32[2]"},
      {[](Graph&, Nodes n) { n[1]->result()->type.element = ElementType::kI8; }, "node 'b' (Add)"},
      {[](Graph& graph, Nodes) { graph.arguments()[0]->type.shape = Dims{3}; }, "do not broadcast"},
      {[](Graph&, Nodes n) { n[2]->region(0).SetOutputs({}); }, "needs a region with an output"},
      {[](Graph&, Nodes n) { n[2]->region(1).SetOutputs({n[0]->result()}); }, "the use list of 'a' is wrong"},
      {[](Graph& graph, Nodes n) {
         graph.Insert(nullptr, toy::Add{}, n[0]->operands(), 2)->origins = n[0]->origins;
       },
       "cannot give 2 results"},
  };
  for (const auto& [damage, message] : cases) {
    const auto graph = Parse(kSample);
    Verify(*graph);
    damage(*graph, graph->nodes());
    const Graph& damaged = *graph;
    EXPECT_THAT([&] { Verify(damaged); }, FailsWith(message));
  }
}

}  // namespace
}  // namespace tensorsan
