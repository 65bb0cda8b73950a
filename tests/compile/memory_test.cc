#include <algorithm>
#include <set>

#include "compile/programs.h"
#include "ir/builder.h"
#include "ir/text_printer.h"
#include "ops/rules.h"
#include "runtime/self_check.h"
#include "tensor/cache.h"

// Views, caches, donated inputs, and steps that run side by side.
namespace tensorsan::testing {
namespace {

using Integers = std::vector<int64_t>;

// A graph of nodes that move elements, with a little arithmetic between them.
class Shuffler {
 public:
  explicit Shuffler(int seed) : random_(seed) {}

  std::unique_ptr<Graph> Make() && {
    values_ = {graph_->AddArgument("x", TensorType::Of(ElementType::kF32, {Between(1, 4), 6, 16}))};
    while (values_.size() < 16) {
      Value* value = Next(Recent());
      const std::optional<Shape> shape = value->type.StaticShape();
      if (shape && !shape->empty() && shape->size() < 6 && ElementCount(*shape) > 0 &&
          ElementCount(*shape) < 5000)
        values_.push_back(value);
    }
    graph_->SetOutputs({values_.back(), Recent(), values_[Between(0, 15)]});
    return std::move(graph_);
  }

 private:
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  Value* Recent() {
    return values_[Between(std::max<int64_t>(std::ssize(values_) - 3, 0), std::ssize(values_) - 1)];
  }
  Value* List(const Integers& numbers) { return builder_.MakeIntegers(numbers); }
  Value* Make(std::string_view op, const Values& operands, const Attributes& attributes = {}) {
    return builder_.Make(MakeOp(op, attributes), operands);
  }

  Value* Next(Value* x) {
    Shape shape = *x->type.StaticShape();
    const int64_t axis = Between(0, std::ssize(shape) - 1);
    const int64_t size = shape[axis];
    switch (Between(0, 9)) {
      case 0: {
        Integers order = AllAxes(std::ssize(shape));
        std::shuffle(order.begin(), order.end(), random_);
        return Make("Transpose", {x}, {{"perm", order}});
      }
      case 1:
        return Between(0, 3) == 0
                   ? Make("Slice", {x, List({-1}), List({Between(-99, 1)}), List({axis}), List({-1})})
                   : Make("Slice", {x, List({Between(0, size / 2)}), List({size}), List({axis}),
                                    List({Between(1, 2)})});
      case 2:
        return builder_.MakeNode(MakeOp("Split", {{"axis", axis}, {"num_outputs", int64_t{2}}}), {x}, 2)
            ->result(Between(0, 1));
      case 3:
        shape.insert(shape.begin() + axis + 1, Between(2, 3));
        return Make("Expand", {Make("Unsqueeze", {x, List({axis + 1})}), List(shape)});
      case 4:
        return Make("Reshape", {x, List(Between(0, 1) == 0 ? Integers{Between(1, 4), -1}
                                                           : Integers{-1, Between(1, 3), Between(1, 8)})});
      case 5:
        return Make("Gather", {x, builder_.MakeConstant(Tensor::Scalar(Between(-size, size - 1)))},
                    {{"axis", axis}});
      case 6:
        return Make("Concat", {Make("Tanh", {x}), x, Recent()}, {{"axis", Between(0, 1) * axis}});
      case 7:
        return Make("Pad", {x, List({1, 0}), nullptr, List({axis})});
      case 8:
        return Make("Sub", {x, Recent()});
      default:
        return Make(Between(0, 1) == 0 ? "Neg" : "Softmax", {x});
    }
  }

  std::mt19937 random_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Builder builder_{*graph_, {std::make_shared<Origin>(Origin{.name = "node", .op = "Any"})}};
  Values values_;
};

class Memory : public Programs {
 protected:
  Tensor Random(const Shape& shape) { return RandomTensor(ElementType::kF32, shape, random_); }
};

TEST_F(Memory, RandomViewsMatchTheReferenceAndPassTheSelfCheck) {
  RunContext checked(pool_);
  checked.self_check = std::make_shared<SelfCheck>(1);
  for (int seed = 0; seed < 600; ++seed) {
    const std::unique_ptr<Graph> graph = Shuffler(seed).Make();
    const std::vector<Tensor> arguments = RandomArguments(*graph, 0, random_);
    const std::vector<Tensor> expected = EvaluateGraph(*graph, arguments);
    const Program program(graph->Clone(), isa_, seed % 2 == 0 ? Fidelity::kExact : Fidelity::kFast);
    ASSERT_TRUE(AreClose(program.Run(arguments, checked), expected)) << PrintGraph(program.graph());
    ASSERT_TRUE(AreClose(program.Run(arguments, context_), expected)) << seed;
    context_.given_up = {arguments[0].data()};
    ASSERT_TRUE(AreClose(program.Run(arguments, context_), expected)) << seed;
    context_.given_up.clear();
  }
}

TEST_F(Memory, SplitsAndConcatsAreViewsWhereTheyCanBe) {
  EXPECT_EQ(KernelsOf(R"(graph(%x: f32[n, 32]) {
    %a, %b = Split(%x) {axis = 1, num_outputs = 2}  %gate = Sigmoid(%b)  %y = Mul(%a, %gate)  return %y })"),
            "elementwise");
  EXPECT_EQ(KernelsOf(R"(graph(%x: f32[4, n]) {
    %a, %b = Split(%x) {axis = 0, num_outputs = 2}  %p = Softmax(%a)  %q = Softmax(%b)  %y = Concat(%q, %p) {axis = 0}
    return %y })"),
            "softmax softmax");
  EXPECT_EQ(KernelsOf(R"(graph(%x: f32[n, 4, 6]) {
    %rows = Constant i64[4] [0, 3, 2, 4]  %t = Transpose(%x) {perm = [0, 2, 1]}  %r = Reshape(%t, %rows)
    %y = Transpose(%r) {perm = [2, 0, 3, 1]}  return %y })"),
            "copy");
}

TEST_F(Memory, ACacheGrowsInPlaceAndKeepsItsPast) {
  const auto graph = Parse(R"(graph(%past: f32[1, 2, n, 8], %row: f32[1, 2, 1, 8]) {
    %present = Concat(%past, %row) {axis = 2}  %keys = Transpose(%present) {perm = [0, 1, 3, 2]}
    %s = MatMul(%row, %keys)  %w = Softmax(%s)  %y = MatMul(%w, %present)  return %present, %y })");
  const Program program(graph->Clone(), isa_, Fidelity::kFast);
  context_.grow_caches = true;
  const auto step = [&](const Tensor& past) {
    const Tensor row = Random({1, 2, 1, 8});
    const std::vector<Tensor> expected = EvaluateGraph(*graph, {Dense(past), row});
    const std::vector<Tensor> results = program.Run({past, row}, context_);
    EXPECT_TRUE(AreClose(Dense(results), expected));
    return results[0];
  };
  Tensor past = Random({1, 2, 0, 8});
  int moves = 0;
  for (int token = 0; token < 200; ++token) {
    const Tensor present = step(past);
    moves += present.data() != past.data() ? 1 : 0;
    past = present;
  }
  EXPECT_EQ(moves, 3);

  // Two continuations of one past, as in a beam search.
  const Tensor first = step(past);
  const Tensor copy = Dense(first);
  EXPECT_NE(step(past).data(), first.data());
  EXPECT_TRUE(Identical(Dense(first), copy));

  context_.grow_caches = false;
  EXPECT_EQ(step(first).cache(), nullptr);
}

TEST_F(Memory, AnInputThatIsGivenUpHoldsAnOutputUnlessAStepCouldStillFail) {
  const auto reuses = [&](const std::string& body, bool gives_up = true) {
    const auto graph = Parse("graph(%x: f32[64], %ids: i64[64]) { " + body + " }");
    const std::vector<Tensor> arguments = RandomArguments(*graph, 0, random_);
    const std::vector<Tensor> expected = EvaluateGraph(*graph, {arguments[0].Clone(), arguments[1]});
    context_.given_up.assign(gives_up ? 1 : 0, arguments[0].data());
    const std::vector<Tensor> results =
        Program(graph->Clone(), isa_, Fidelity::kFast).Run(arguments, context_);
    EXPECT_TRUE(AreClose(results, expected)) << body;
    return results[0].data() == arguments[0].data();
  };
  EXPECT_TRUE(reuses("%y = Exp(%x)  return %y"));
  EXPECT_TRUE(reuses("%p = Softmax(%x)  %y = Softmax(%p)  return %y"));
  EXPECT_FALSE(reuses("%y = Exp(%x)  return %y", false));
  EXPECT_FALSE(reuses("%y = Softmax(%x)  return %y"));
  EXPECT_FALSE(reuses("%y = Exp(%x)  return %y, %x"));
  EXPECT_FALSE(reuses("%y = Exp(%x)  %z = Gather(%y, %ids)  return %y, %z"));
}

TEST_F(Memory, BranchesKeepTheirResultsAlarmsAndErrors) {
  std::string body;
  for (int i = 0; i < 8; ++i) {
    body += Format(
        "%c{0} = Constant f32[] {0}.5  %a{0} = Mul(%x, %c{0})  %b{0} = Atan(%a{0})  %y{0} = Cosh(%b{0}) ", i);
  }
  const auto graph = Parse("graph(%x: f32[8000], %ids: i64[2]) { " + body + R"(
    %log = Log(%x)  %row = Gather(%x, %ids)  return %y0, %y1, %y2, %y3, %y4, %y5, %y6, %y7, %log, %row })");
  const Program program(graph->Clone(), isa_, Fidelity::kFast);
  std::vector<Tensor> arguments = RandomArguments(*graph, 0, random_);
  const std::vector<Tensor> expected = EvaluateGraph(*graph, arguments);
  TakeFaultFlags();
  Profile profile;
  context_.profile = &profile;
  // The other thread joins in when the system gives it a core.
  for (int run = 0; run < 3 || (run < 2000 && std::ranges::count(profile, 1, &StepTime::worker) == 0);
       ++run) {
    const std::vector<Tensor> results = program.Run(arguments, context_);
    const std::set<Alarm> alarms = context_.alarms.Take();
    ASSERT_EQ(alarms.size(), 1);
    ASSERT_EQ(alarms.begin()->first->op().name(), "Log");
    ASSERT_TRUE(AreClose(results, expected));
    TakeFaultFlags();
  }
  EXPECT_GT(std::ranges::count(profile, 1, &StepTime::worker), 0);
  arguments[1] = Tensor::Vector<int64_t>({0, 8000});
  EXPECT_THROW(program.Run(arguments, context_), Error);
}

}  // namespace
}  // namespace tensorsan::testing
