#include "compile/program.h"

#include <gtest/gtest.h>

#include <cfloat>
#include <thread>

#include "base/float_flags.h"
#include "compile/binder.h"
#include "compile/executable.h"
#include "compile/programs.h"
#include "compile/random_graph.h"
#include "ir/text_printer.h"
#include "ops/evaluator.h"
#include "passes/graphs.h"

namespace tensorsan::testing {
namespace {

TEST_F(Programs, RandomGraphsMatchTheReferenceOnEveryInstructionSetAndRaiseNoFlag) {
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const std::unique_ptr<Graph> graph = RandomGraph(random);
    const std::vector<Tensor> arguments = RandomArguments(*graph, 1 + seed % 3, random);
    const std::vector<Tensor> expected = EvaluateGraph(*graph, arguments);
    for (const kernels::Isa isa : kernels::AvailableIsas()) {
      const Program program(graph->Clone(), isa, seed % 5 == 0 ? Fidelity::kExact : Fidelity::kFast);
      TakeFaultFlags();
      const std::vector<Tensor> actual = program.Run(arguments, context_);
      ASSERT_EQ(context_.alarms.TakeFlags(), 0) << "seed " << seed;
      ASSERT_TRUE(AreClose(actual, expected)) << "seed " << seed << ", " << kernels::Name(isa) << "\n"
                                              << PrintGraph(program.graph(), {.elide_large_constants = true});
    }
  }
}

TEST_F(Programs, EveryOperatorThatIsFusedHasAnInstruction) {
  for (const OpDefinition& op : AllOps()) {
    if (op.info->flow != Flow::kElementwise || op.info->min_operands > 2) continue;
    const std::string text = Format("graph(%x: f32[n, 3]) {{ %s = Sigmoid(%x) %y = {}(%s{}) return %y }}",
                                    op.info->name, op.info->min_operands == 2 ? ", %s" : "");
    if (op.info->name == "BitShift" || op.info->name == "Cast" || !Parse(text)->outputs()[0]->type) continue;
    const Program program(Parse(text), BestIsa(), Fidelity::kFast);
    const std::string kernels = KernelsOf(text);
    if (program.graph().nodes().size() == 1) {
      EXPECT_EQ(kernels, op.info->name == "Encode" ? "int8-elementwise" : "elementwise") << op.info->name;
    }
  }
}

TEST_F(Programs, RoundingMatchesTheNarrowTypesOwnOnEveryInstructionSet) {
  std::vector<float> values = {0.0F,       -0.0F,    INFINITY,   -INFINITY, NAN, 65504,
                               65519.996F, 0x1p-25F, 0x1.8p-24F, 2049,      2051};
  while (values.size() < 20011) {
    values.push_back(
        std::ldexp(static_cast<float>(random_() % 32768) - 16384, static_cast<int>(random_() % 43) - 42));
  }
  for (const ElementType type : {ElementType::kF16, ElementType::kBF16}) {
    const auto graph = Parse(
        Format("graph(%x: f32[n]) {{ %y = RoundTo(%x) {{to = {}, gauge = 1}} return %y }}", Name(type)));
    for (const float last : {1.0F, type == ElementType::kF16 ? -65520.0F : -FLT_MAX}) {
      values.back() = last;
      const Tensor x = Tensor::Vector(values);
      const Tensor expected = Convert(Convert(x, type), ElementType::kF32);
      EXPECT_TRUE(Identical(EvaluateGraph(*graph, {x})[0], expected));
      for (const kernels::Isa isa : kernels::AvailableIsas()) {
        TakeFaultFlags();
        context_.peaks.clear();
        EXPECT_TRUE(Identical(Program(graph->Clone(), isa, Fidelity::kFast).Run({x}, context_)[0], expected));
        EXPECT_EQ(context_.alarms.TakeFlags(), last == 1 ? 0 : FE_OVERFLOW);
        EXPECT_EQ(context_.Peak(1), last == 1 ? 65519.996F : -last);
      }
    }
  }
}

TEST_F(Programs, AttentionIsOneKernelAtAwkwardSizes) {
  const auto attention = [](int queries, int keys, int depth, const char* mask) {
    return Format(
        R"(graph(%q: f32[n, {0}, 3, {2}], %k: f32[n, {1}, 3, {2}], %v: f32[1, {1}, 5], %keep: bool[{3}]) {{
      %half = Constant f32[] 0.5  %zero = Constant f32[] 0.0  %never = Constant f32[] -inf
      %mask = Where(%keep, %zero, %never)
      %qt = Transpose(%q) {{perm = [0, 2, 1, 3]}}  %kt = Transpose(%k) {{perm = [0, 2, 3, 1]}}
      %qs = Mul(%half, %qt)  %ks = Mul(%kt, %half)  %s = MatMul(%qs, %ks)  %d = Div(%s, %half)  %m = Add(%d, %mask)
      %p = Softmax(%m)  %bad = IsNaN(%p)  %w = Where(%bad, %zero, %p)  %o = MatMul(%w, %v)
      %y = Transpose(%o) {{perm = [0, 2, 1, 3]}}  return %y }})",
        queries, keys, depth, mask);
  };
  for (const kernels::Isa isa : kernels::AvailableIsas()) {
    isa_ = isa;
    EXPECT_EQ(KernelsOf(attention(31, 2, 7, "31, 2")), "discrete attention");  // Some rows are all masked.
    EXPECT_EQ(KernelsOf(attention(53, 70, 17, "n, 1, 1, 70"), {1}), "discrete attention");
    EXPECT_EQ(KernelsOf(attention(5, 1, 1, "1"), {2}), "discrete attention");
    EXPECT_EQ(KernelsOf(attention(7, 1900, 64, "1900"), {1}),
              "discrete attention");  // Several blocks of keys.
    EXPECT_EQ(KernelsOf(attention(1, 600, 20, "600"), {1}), "discrete attention");
    EXPECT_EQ(KernelsOf(attention(3, 2, 4, "3, 2"), {2}), "discrete attention");
    EXPECT_EQ(KernelsOf(attention(800, 9, 4, "9"), {1}), "discrete attention");
  }
  for (const std::string& text : {attention(8, 9, 4, "8, 1"), attention(8, 0, 4, "0")}) {
    EXPECT_EQ(KernelsOf(text, {2, 0, 1}).find("attention"), std::string::npos);
  }
}

TEST_F(Programs, AttentionRaisesAFlagOnlyForARowThatIsAllMasked) {
  const auto graph = Parse(R"(graph(%q: f32[n, 8], %k: f32[8, 700], %v: f32[700, 8], %mask: f32[700]) {
    %s = MatMul(%q, %k)  %m = Add(%s, %mask)  %p = Softmax(%m)  %y = MatMul(%p, %v)  return %y })");
  for (const kernels::Isa isa : kernels::AvailableIsas()) {
    const Program program(graph->Clone(), isa, Fidelity::kFast);
    for (const auto& [value, masked] :
         {std::pair(-INFINITY, 699), {-FLT_MAX, 699}, {-FLT_MAX, 700}, {-INFINITY, 700}}) {
      for (const int64_t queries : {1, 7}) {
        std::vector<Tensor> arguments = RandomArguments(*graph, queries, random_);
        std::fill_n(arguments[3].mutable_values<float>().begin(), masked, value);
        const std::vector<Tensor> expected = EvaluateGraph(*graph, arguments);
        TakeFaultFlags();
        const std::vector<Tensor> actual = program.Run(arguments, context_);
        EXPECT_EQ(context_.alarms.TakeFlags(), std::isinf(value) && masked == 700 ? FE_INVALID : 0);
        EXPECT_TRUE(AreClose(actual, expected)) << value << " " << masked;
      }
    }
  }
}

TEST_F(Programs, ALayerOfADecoderMakesNoCopyOfItsHeads) {
  const auto weight = [&](int64_t columns) {
    const Tensor values = RandomTensor(ElementType::kF32, {8, columns}, random_);
    return Format("Constant f32[8, {}] [{}]", columns,
                  Join(values.values<float>(), ", ", [](float x) { return Format("{}", x / 4); }));
  };
  const std::string text = Format(R"(graph(%x: f32[1, n, 8], %cos: f32[n, 32], %sin: f32[n, 32]) {{
    %wq = {}  %wk = {}  %wv = {}  %bias = Constant f32[64] 0.25
    %heads = Constant i64[4] [1, 0, -1, 32]  %groups = Constant i64[5] [1, 2, 3, 1, 1]  %all = Constant i64[4] [1, 6, -1, 32]
    %two = Constant i64[1] [2]  %halves = Constant i64[2] [16, 16]
    %q = MatMul(%x, %wq)  %k = MatMul(%x, %wk)  %p = MatMul(%x, %wv)  %v = Add(%p, %bias)
    %q4 = Reshape(%q, %heads)  %k4 = Reshape(%k, %heads)  %v4 = Reshape(%v, %heads)
    %qt = Transpose(%q4) {{perm = [0, 2, 1, 3]}}  %kt = Transpose(%k4) {{perm = [0, 2, 1, 3]}}  %vt = Transpose(%v4) {{perm = [0, 2, 1, 3]}}
    %a, %b = Split(%kt, %halves) {{axis = -1}}  %minus = Neg(%b)  %turned = Concat(%minus, %a) {{axis = -1}}
    %kc = Mul(%kt, %cos)  %ks = Mul(%turned, %sin)  %kr = Add(%kc, %ks)
    %k5 = Unsqueeze(%kr, %two)  %ke = Expand(%k5, %groups)  %keys = Reshape(%ke, %all)
    %v5 = Unsqueeze(%vt, %two)  %ve = Expand(%v5, %groups)  %values = Reshape(%ve, %all)
    %columns = Transpose(%keys) {{perm = [0, 1, 3, 2]}}
    %s = MatMul(%qt, %columns)  %w = Softmax(%s)  %y = MatMul(%w, %values)  return %y }})",
                                  weight(192), weight(64), weight(64));
  for (const kernels::Isa isa : kernels::AvailableIsas()) {
    isa_ = isa;
    EXPECT_EQ(KernelsOf(text, {1, 3, 29}), "matmul-packed rotary attention");
  }
}

TEST_F(Programs, EveryFormOfRotaryMatchesTheReference) {
  for (const char* interleaved : {"false", "true"}) {
    for (const int entries : {19, 38}) {
      EXPECT_EQ(KernelsOf(Format(R"(graph(%x: f32[n, 3, 38], %cos: f32[n, 1, {0}], %sin: f32[{0}]) {{
        %y = Rotary(%x, %cos, %sin) {{interleaved = {1}}}  return %y }})",
                                 entries, interleaved)),
                "rotary");
    }
  }
}

TEST_F(Programs, MasksAndIndicesHaveKernels) {
  for (const std::string_view type : {"f32", "i64", "i32", "u8"}) {
    for (const char* node :
         {"Equal(%a, %b)", "Less(%a, %b)", "Greater(%a, %b)", "LessOrEqual(%a, %b)", "GreaterOrEqual(%a, %b)",
          "Where(%p, %a, %b)", "Where(%q, %p, %q)", "And(%p, %q)", "Or(%p, %q)", "Not(%q)",
          "Cast(%q) {to = f32}", "Cast(%q) {to = i64}", "Cast(%b) {to = bool}",
          type == "f32" ? "IsNaN(%b)" : "Cast(%b) {to = f32}"}) {
      const std::string text =
          Format("graph(%a: {0}[3, 1], %b: {0}[n], %p: bool[3, n], %q: bool[n]) {{ %y = {1} return %y }}",
                 type, node);
      EXPECT_EQ(KernelsOf(text, {0, 1, 37, 2100}), "discrete") << text;
    }
  }
}

TEST_F(Programs, WinogradDoesNotSpreadAnInfinity) {
  EXPECT_EQ(KernelsOf(R"(graph(%x: f32[1, 32, 24, 24]) {
    %w = Constant f32[32, 32, 3, 3] 0.25  %never = Constant f32[] -inf  %pads = Constant i64[8] [0, 0, 0, 0, 0, 0, 1, 0]
    %masked = Pad(%x, %pads, %never)  %c = Conv(%masked, %w)  %y = Relu(%c)  return %y })",
                      {1}),
            "copy copy conv-winograd4 copy");
}

TEST_F(Programs, AnEpilogueThatBroadcastsItsHeadRunsApart) {
  const std::string text = R"(graph(%x: f32[n, 4], %z: f32[3, 2]) {
    %w = Constant f32[4, 2] 0.5  %p = MatMul(%x, %w)  %y = Add(%p, %z)  return %y })";
  EXPECT_EQ(KernelsOf(text, {1}), "matmul-packed elementwise");
  EXPECT_EQ(KernelsOf(text, {1, 3}), "matmul-packed");
}

TEST_F(Programs, VectorsAndEmptyOperandsMultiply) {
  KernelsOf(R"(graph(%v: f32[n], %m: f32[2, n, n], %b: f32[2, 1]) {
    %left = MatMul(%v, %m)  %right = MatMul(%m, %v)  %dot = MatMul(%v, %v)
    %a = Add(%left, %b)  %c = Mul(%right, %b)  return %a, %c, %dot })",
            {0, 1, 2, 9});
}

TEST_F(Programs, WorkOnShapesAloneIsDoneWhileBinding) {
  EXPECT_EQ(KernelsOf(R"(graph(%x: f32[n]) {
    %zero = Constant i64[] 0  %one = Constant i64[] 1  %count = Size(%x)
    %positions = Range(%zero, %count, %one)  %ramp = Cast(%positions) {to = f32}
    %y = Mul(%x, %ramp)  return %y })"),
            "elementwise");
}

TEST_F(Programs, ShapesMayDependOnData) {
  KernelsOf(R"(graph(%x: f32[n], %keep: bool[n]) {
    %sizes = Shape(%x)  %where = NonZero(%keep)  %kept = Gather(%x, %where)  %y = Exp(%kept)
    %total = ReduceSum(%y) {keepdims = false}  %spread = Expand(%total, %sizes)
    return %y, %spread })",
            {6, 6, 6, 0, 9});
}

TEST_F(Programs, ALoopMayGrowItsState) {
  KernelsOf(R"(graph(%x: f32[n, 2], %c: bool[]) {
    %trips = Constant i64[] 20
    %w = Constant f32[2, 2] [0.5, -1, 0.25, 1]
    %all, %rows = Loop(%trips, _, %x) region(%trip, %going, %past) captures(%x, %w, %c) {
      %p = MatMul(%x, %w)
      %row = If(%c) region() captures(%p) { %t = Tanh(%p) return %t } region() captures(%p) { return %p }
      %next = Concat(%past, %row) {axis = 0}
      return %going, %next, %row
    }
    return %all, %rows })",
            {1, 3, 3, 3});
}

TEST_F(Programs, AnOutputMayBeAnInputAConstantOrAnotherOutput) {
  KernelsOf(R"(graph(%x: f32[n, 2]) {
    %c = Constant f32[] 2.0  %y = Neg(%x)  %flat = Flatten(%y) {axis = 0}  %view = Flatten(%x) {axis = 0}
    %z = Exp(%y)  return %x, %c, %flat, %y, %y, %view, %z })");
}

TEST_F(Programs, EveryRunRaisesTheFlagsOfWorkThatWasDoneOnce) {
  for (const char* zero : {"%zero = Constant f32[] 0.0", "%n = Size(%x) %zero = Cast(%n) {to = f32}"}) {
    const Program program(Parse(Format("graph(%x: f32[n]) {{ {} %y = Log(%zero) return %y }}", zero)),
                          BestIsa(), Fidelity::kFast);
    for (int run = 0; run < 2; ++run) {
      program.Run({Tensor::Zeros(ElementType::kF32, {0})}, context_);
      EXPECT_EQ(context_.alarms.TakeFlags(), FE_DIVBYZERO) << zero;
    }
  }
}

TEST_F(Programs, AChainOfElementwiseStepsSharesOneBuffer) {
  const auto graph = Parse(R"(graph(%x: f32[1024]) {
    %a = Neg(%x)  %b = Exp(%a)  %c = Abs(%b)  %d = Tanh(%c)  %y = Neg(%d)  return %y })");
  const std::vector<Node*> nodes = graph->nodes();
  Target target(BestIsa(), Fidelity::kFast);
  const Schedule schedule = Bind({graph->arguments(), {nodes.begin(), nodes.end()}, graph->outputs()},
                                 RandomArguments(*graph, 0, random_), target, context_);
  EXPECT_EQ(schedule.arena_bytes, 4096);
}

TEST_F(Programs, ManyThreadsShareAProgram) {
  const auto graph = Parse(R"(graph(%x: f32[n, 64]) {
    %w = Constant f32[64, 64] 0.125  %p = MatMul(%x, %w)  %y = Softmax(%p) {axis = 0}  return %y })");
  const Program program(graph->Clone(), BestIsa(), Fidelity::kFast);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&, caller] {
      std::mt19937 random(caller);
      RunContext context(pool_);
      for (int run = 0; run < 30; ++run) {
        const std::vector<Tensor> arguments = RandomArguments(*graph, 1 + random() % 40, random);
        EXPECT_TRUE(AreClose(program.Run(arguments, context), EvaluateGraph(*graph, arguments)));
      }
    });
  }
}

TEST_F(Programs, ANameThatLiesIsNotTrusted) {
  Model model{.graph = Parse(R"(graph(%a: f32[n], %b: f32[n]) {
    %x = Size(%a)  %y = Size(%b)  %gap = Sub(%x, %y)  return %gap })")};
  for (const Value* argument : model.graph->arguments())
    model.inputs.push_back({argument->name, argument->type});
  Executable executable(model, BestIsa());
  for (const int64_t size : {2, 5, 2}) {
    const std::vector inputs = {Tensor::Zeros(ElementType::kF32, {size}),
                                Tensor::Zeros(ElementType::kF32, {2})};
    EXPECT_EQ(executable.Run(inputs, context_)[0].IntegerAt(0), size - 2);
  }
}

struct CountingBackend : Backend {
  struct Evaluated : Runnable {
    const Graph& graph() const override { return *model.graph; }
    std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& /*context*/) const override {
      return EvaluateGraph(*model.graph, arguments);
    }
    Model model;
  };

  std::unique_ptr<Runnable> Compile(Model model, kernels::Isa /*isa*/) override {
    ++programs;
    auto program = std::make_unique<Evaluated>();
    program->model = std::move(model);
    return program;
  }
  int programs = 0;
};

TEST_F(Programs, OverriddenDefaultsMakeOnlyAFewPrograms) {
  Model model{.graph = Parse(R"(graph(%a: f32[], %b: f32[], %c: f32[], %d: f32[], %e: f32[]) {
    %sum = Sum(%a, %b, %c, %d, %e)  return %sum })")};
  for (const Value* argument : model.graph->arguments())
    model.inputs.push_back({argument->name, argument->type, Tensor::Scalar(0.0F)});
  CountingBackend backend;
  Executable executable(model, BestIsa(), &backend);
  for (int given = 0; given < 32; ++given) {
    std::vector<Tensor> inputs;
    for (int bit = 1; bit < 32; bit *= 2)
      inputs.push_back((given & bit) != 0 ? Tensor::Scalar(static_cast<float>(bit)) : Tensor());
    EXPECT_EQ(executable.Run(inputs, context_)[0].FloatAt(0), given);
  }
  EXPECT_EQ(backend.programs, 7);
}

}  // namespace
}  // namespace tensorsan::testing
