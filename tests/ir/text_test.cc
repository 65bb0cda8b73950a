#include <bit>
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

constexpr std::string_view kTour = R"(version 1
graph(%x: f32[batch, 2], %x#1: i64["a b", ?0, 2*n - 1], %"12": unknown[...]) {
  %0 = Constant f32[2] [1.5, -inf] from(weight "w")
  %"a/b" = Add(%x, %0) : f32[batch, 2] from("fc" op "Gemm" source "model.py:42" scope "head", input "x")
  %1, %y = Any(_, %x#1) {integer = -3, real = 2.0, text = "\"\\\x1b", reals = [nan, -nan, nan(0x7f800001)]} : bool[], u8[max(0, ?s1)] from("any")
  %z = Block(%y) : f32[batch, 2] from("block")
    region(%i: i64[]) captures(%x, %inner = %"a/b") {
      %2 = Add(%x, %inner) : f32[batch, 2] from("add")
      return %2
    }
    region() captures(%x: f32[...]) {
      return
    }
  return %z, %x
}
)";

class RandomGraphs {
 public:
  explicit RandomGraphs(int seed) : random_(seed) {}

  std::unique_ptr<Graph> Make(const Values& captured = {}, int depth = 0) {
    auto graph = std::make_unique<Graph>();
    Values values;
    for (int i = Below(3); i >= 0; --i) values.push_back(graph->AddArgument(Name(), Type()));
    for (const Value* outer : captured) values.push_back(graph->AddCapture(Name(), outer->type));
    for (int i = Below(8); i > 0; --i) {
      for (Value* result : AddNode(*graph, values, depth)->results()) {
        result->name = Name();
        values.push_back(result);
      }
    }
    graph->SetOutputs({values.back(), Pick(values)});
    return graph;
  }

 private:
  int Below(size_t limit) { return static_cast<int>(random_() % limit); }

  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(choices.size())];
  }

  std::string Name() {
    return Pick<std::string>({"", "", "x", "x", "0", "7up", "a/b", "x#1", "min", "_", "return", "?3",
                              "// \"\\\n", "\xff\xe2\x80\xae", "\xc3\xa9", std::string(1, '\0')});
  }

  ElementType Element() {
    return *ElementTypeNumbered(Pick<int>({1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}));
  }

  Dim Size(int depth) {
    if (depth == 0) return Pick<Dim>({Below(5) - 1, Dim::Symbol(Name()), Pick(unknowns_), Pick(unknowns_)});
    const Dim a = Size(Below(depth));
    const Dim b = Size(Below(depth));
    return Pick<Dim>(
        {a + b, a - b, a * b, FloorDiv(a, b), Min(a, b), Max(a, b), Broadcast(a, b).value_or(a)});
  }

  TensorType Type() {
    TensorType type{Below(8) == 0 ? ElementType::kUnknown : Element()};
    if (Below(6) == 0) return type;
    for (Dim& dim : type.shape.emplace(Below(4))) {
      dim = Size(Below(5));
      if (dim.is_constant()) dim = Max(dim, 0);
    }
    return type;
  }

  // Many have all of their exponent's bits set, or none.
  Tensor Bits(ElementType element, const Shape& shape) {
    Tensor tensor = Tensor::Uninitialized(element, shape);
    const int style = Below(4);
    for (size_t i = 0; i < tensor.byte_size(); ++i) {
      const int byte = style == 0   ? 1
                       : style == 1 ? Below(256)
                                    : Pick<int>({0, 0, 1, 0x7f, 0xff, 0x80, 0xc0, 0xf8});
      tensor.mutable_data()[i] = static_cast<std::byte>(byte);
    }
    return tensor;
  }

  Tensor AnyTensor() { return Bits(Element(), Pick<Shape>({{}, {0}, {1}, {2, 0}, {3, 5}, {300}})); }
  float AnyFloat() { return Bits(ElementType::kF32, {}).values<float>()[0]; }

  Node* AddNode(Graph& graph, const Values& values, int depth) {
    Provenance origins(1 + Below(2));
    for (OriginPtr& origin : origins) {
      origin = std::make_shared<Origin>(Origin{static_cast<Origin::Kind>(Below(3)), Name(),
                                               Pick<std::string>({"", "Any", "Gemm"}), Name(), Name()});
    }
    Builder builder(graph, origins);
    const int choice = Below(depth < 2 ? 5 : 4);
    if (choice == 0) return builder.MakeNode(Constant{AnyTensor()}, {}, 1);
    if (choice == 1) return builder.MakeNode(toy::Add{}, {Pick(values), Pick(values)}, 1);
    if (choice == 4) {
      const Values captured{Pick(values), Pick(values)};
      Regions regions;
      regions.push_back(Make({captured[0]}, depth + 1));
      regions.push_back(Make(captured, depth + 1));
      return builder.MakeNode(toy::Block{}, {nullptr, captured[0], captured[0], captured[1]}, 1,
                              std::move(regions));
    }
    const toy::Any op{Pick<int64_t>({0, INT64_MIN, INT64_MAX}),
                      AnyFloat(),
                      Name(),
                      {Below(9), INT64_MIN},
                      {AnyFloat(), 2},
                      {Name(), Name()},
                      AnyTensor()};
    Node* node = builder.MakeNode(op, {nullptr, Pick(values), nullptr}, 1 + Below(3));
    for (Value* result : node->results()) result->type = Type();
    return node;
  }

  std::mt19937 random_;
  Dims unknowns_{Dim::Unknown(), Dim::UnknownInteger(), Dim::Unknown(), Dim::Unknown()};
};

// Compares what the text of both could have lost alike.
void ExpectSameGraph(const Graph& a, const Graph& b) {
  const auto names = [](const Values& values) {
    return Join(values, ", ", [](const Value* value) { return value != nullptr ? "%" + value->name : "_"; });
  };
  const auto origins = [](const Node& node) {
    return Join(node.origins, ", ", [](const OriginPtr& origin) {
      return Format("{}|{}|{}|{}|{}", static_cast<int>(origin->kind), origin->name, origin->op,
                    origin->source, origin->scope);
    });
  };
  EXPECT_EQ(names(a.arguments()), names(b.arguments()));
  EXPECT_EQ(names(a.outputs()), names(b.outputs()));
  EXPECT_EQ(a.capture_count(), b.capture_count());
  ASSERT_EQ(a.nodes().size(), b.nodes().size());
  for (size_t i = 0; i < a.nodes().size(); ++i) {
    const Node& left = *a.nodes()[i];
    const Node& right = *b.nodes()[i];
    EXPECT_TRUE(Identical(left.op(), right.op())) << i;
    EXPECT_EQ(names(left.operands()), names(right.operands()));
    EXPECT_EQ(names(left.results()), names(right.results()));
    EXPECT_EQ(origins(left), origins(right));
    ASSERT_EQ(left.regions().size(), right.regions().size());
    for (size_t r = 0; r < left.regions().size(); ++r) ExpectSameGraph(left.region(r), right.region(r));
  }
}

TEST(TextIr, PrintsWhatItParsed) { EXPECT_EQ(PrintGraph(*Parse(kTour)), kTour); }

TEST(TextIr, RandomGraphsSurviveARoundTrip) {
  for (int seed = 0; seed < 400; ++seed) {
    const auto graph = RandomGraphs(seed).Make();
    const std::string text = PrintGraph(*graph);
    SCOPED_TRACE(text);
    const auto parsed = Parse(text);
    Verify(*parsed);
    ASSERT_EQ(PrintGraph(*parsed), text);
    ExpectSameGraph(*graph, *parsed);
    ASSERT_FALSE(HasFailure());
  }
}

TEST(TextIr, InfersTypesAndNamesOrigins) {
  const auto graph = Parse(
      "\xef\xbb\xbf// From Windows.\r\nversion 1\r\ngraph(%x: i64[n, 1]) {\r\n"
      "%w = Constant() {value = i64[2] 7} : i64[2]  %y = Add(%x, %w)  %k = Any() {integer = f16, reals = "
      "[]}\r\n"
      "return %y, %w }");
  EXPECT_EQ(PrintGraph(*graph), R"(version 1
graph(%x: i64[n, 1]) {
  %w = Constant i64[2] 7 from(weight "w")
  %y = Add(%x, %w) : i64[n, 2] from("y")
  %k = Any() {integer = 10} : unknown[...] from("k")
  return %y, %w
}
)");
  EXPECT_EQ(graph->outputs()[1]->type.contents, Dims({7, 7}));
  EXPECT_TRUE(graph->outputs()[1]->type.constant);
}

TEST(TextIr, BriefListingsLeaveOutDetail) {
  const auto graph =
      Parse(R"(version 1 graph() { %w = Constant f32[64, 64] 1 from("w" source "a.py:1") return })");
  const std::string brief =
      PrintGraph(*graph, {.elide_large_constants = true, .origins = OriginDetail::kNames});
  EXPECT_THAT(brief, testing::HasSubstr("%w = Constant f32[64, 64] ... from(\"w\")\n"));
  EXPECT_THAT([&] { Parse(brief); }, FailsWith("3:29: this tensor's elements were left out"));
}

TEST(TextIr, ErrorsGiveTheirPlace) {
  const std::pair<std::string, std::string> cases[] = {
      {"%y = Add(%x, %z)", "3:14: '%z' is not defined"},
      {"%x = Add(%x, %x)", "3:1: '%x' is defined twice"},
      {"%y = Sub(%x, %x)", "3:6: there is no operator 'Sub'"},
      {"%y = Add(%x)", "3:6: Add needs at least 2 operands"},
      {"%y = Add(%x, _)", "may not be omitted"},
      {"%y = Add(%x %x)", "3:13: expected ',' or ')', not '%'"},
      {"%y = Add(%x, %x) : f32[3]", "3:20: the type is stated as float32[3], but is float32[2]"},
      {"%y = Add(%x, %x) : f32[2], f32[2]", "1 result, but 2 types"},
      {"%w = Constant f32[3] 0 %y = Add(%x, %w) : f32[2]", "do not broadcast"},
      {"%y = Add(%x, %x) region() { return }", "Add takes no region"},
      {"%y = Block() region() { return %x }", "'%x' is not defined"},
      {"%y = Any() {real = 1}", "must be a float"},
      {"%y = Any() {real = 1.0, real = 2.0}", "given twice"},
      {"%y = Any() {other = 1}", "'other' is not known"},
      {"%y = Any() {integer = 9223372036854775808}", "not a 64-bit integer"},
      {R"(%y = Any() {text = "\q"})", "escape is not known"},
      {R"(%y = Any() {text = "open})", "does not end"},
      {"%y = Any() from()", "expected an origin"},
      {"%y = Any() : float[2]", "expected an element type"},
      {"%y = Any() : f32[-1]", "may not be negative"},
      {"%y = Any() : f32[pow(a, 2)]", "no function 'pow'"},
      {"%y = Any() : f32[" + std::string(100000, '('), "nested too deeply"},
      {Format("%y = Any() : f32[{}]", Join(Shape(33, 1))), "at most 32"},
      {"%y = Constant f32[3] [1, 2]", "has 3 elements, not 2"},
      {"%y = Constant f32[1000000000000] [1]", "not 1"},
      {"%y = Constant f32[1000000000000] 1", "too large to fill"},
      {"%y = Constant f32[4611686018427387904, 4] 1", "too large"},
      {"%y = Constant i8[] 128", "'128' is not a value of type int8"},
      {"%y = Constant u8[] -1", "not a value of type uint8"},
      {"%y = Constant f16[] 70000", "not a value of type float16"},
      {"%y = Constant f32[] nan(0x1)", "not the bits of a float32 NaN"},
      {R"(%y = Constant u8[1] hex "0g")", "hexadecimal"},
      {Join(Shape(70), "", [](int64_t) { return "%y = Block() region() {"; }), "nested more than 64 deep"},
  };
  for (const auto& [node, message] : cases) {
    const std::string text = Format("version 1\ngraph(%x: f32[2]) {{\n{}\nreturn %x\n}}", node);
    EXPECT_THAT([&] { Parse(text); }, FailsWith(message)) << node.substr(0, 80);
  }
  EXPECT_THAT([] { Parse("version 2"); }, FailsWith("1:9: version 2 of the text IR is not known"));
  EXPECT_THAT([] { Parse("graph() { return }"); }, FailsWith("expected 'version 1'"));
  EXPECT_THAT([] { Parse("version 1 graph() { return } more"); }, FailsWith("expected the end of the text"));
}

TEST(TextIr, DamagedTextIsRejectedOrSound) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text(kTour);
    text.replace(random() % text.size(), random() % 4, kTour.substr(random() % kTour.size(), random() % 4));
    if (trial % 8 == 0) text.resize(random() % text.size());
    std::unique_ptr<Graph> graph;
    try {
      graph = Parse(text);
    } catch (const Error& error) {
      ASSERT_THAT(error.message(), testing::ContainsRegex("^[0-9]+:[0-9]+: ")) << text;
      continue;
    }
    ASSERT_NO_THROW(Verify(*graph)) << text;
    ++accepted;
  }
  EXPECT_GT(accepted, 100);
}

TEST(TextIr, IsToldFromOtherFiles) {
  EXPECT_TRUE(LooksLikeTextIr("// A model.\nversion 1"));
  EXPECT_FALSE(LooksLikeTextIr("version https://example.invalid/spec/v1"));
  EXPECT_FALSE(LooksLikeTextIr("\x08\x08\x12\x07pytorch"));
  EXPECT_FALSE(LooksLikeTextIr(""));
}

}  // namespace
}  // namespace tensorsan
