#include "session/session.h"

#include <unistd.h>

#include <future>
#include <set>
#include <thread>

#include "compile/random_graph.h"
#include "devices/helpers.h"
#include "devices/placement.h"
#include "ir/text_printer.h"
#include "ops/evaluator.h"
#include "session/text_model.h"
#include "tensor/strings.h"

namespace tensorsan::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr int kSeeds = 25;
#else
constexpr int kSeeds = 150;
#endif

Session Plain(const std::string& text) { return Session(ModelFromText(text), {.threads = 1}); }
Session On(const std::string& devices, const std::string& text) {
  return Session(ModelFromText(text), {.devices = devices});
}

// Each weight is 16 KiB. The lookup's row and the root's operand are the caller's to spoil.
constexpr const char* kLayers = R"(graph(%ids: i64[n], %x: f32[n, 64]) {
  %table = Constant f32[64, 64] 0.5
  %w = Constant f32[64, 64] 0.25
  %row = Gather(%table, %ids) from("embed")
  %mixed = MatMul(%row, %w) from("fc")
  %sum = Add(%mixed, %x) from("add")
  %y = Sqrt(%sum) from("root")
  return %y })";

std::vector<Tensor> LayerInputs(int64_t rows, double x = 1) {
  return {Tensor::Zeros(ElementType::kI64, {rows}), Tensor::Filled(ElementType::kF32, {rows, 64}, x)};
}

// Replicated, in parts, and both.
std::vector<std::string> Layouts() {
  return {AmpleDevices(3), DevicesOf({30, 30}), DevicesOf({30, 30, 30, 30})};
}

std::string Spell(const Outcome& outcome) {
  return Join(outcome.findings, "; ", [](const Finding& finding) {
    return Format("{} [{}] {} of {}: {}", finding.origin.name, Join(finding.index.value_or(Shape())),
                  finding.count, finding.total, finding.message);
  });
}

std::set<int> WorkersOf(const Profile& profile) {
  std::set<int> workers;
  for (const StepTime& step : profile) workers.insert(step.worker);
  return workers;
}

// Joins and forks, with weights of 4 KiB that are sometimes shared. `coupled` adds what ties rows together.
std::string RandomNetwork(std::mt19937& random, bool coupled) {
  std::string text = "graph(%v0: f32[n, 32]) { %zero = Constant i64[1] 0";
  const int count = 4 + random() % 14;
  for (int i = 0; i < count; ++i) {
    std::string values;
    for (int k = 0; k < 32; ++k)
      values += Format("{}{}", k == 0 ? "" : ", ", (static_cast<int>(random() % 17) - 8) / 16.0);
    text +=
        Format(" %r{0} = Constant f32[32] [{1}] %f{0} = Constant f32[32, 1] [{1}] %w{0} = Add(%r{0}, %f{0})",
               i, values);
  }
  for (int i = 1; i <= count; ++i) {
    static const std::vector<std::string> kinds = {
        "%p{0} = MatMul(%v{1}, %w{3}) %v{0} = Tanh(%p{0})",
        "%p{0} = MatMul(%v{2}, %w{3}) %v{0} = Softmax(%p{0})",
        "%p{0} = MatMul(%v{1}, %w{3}) %q{0} = Sigmoid(%p{0}) %v{0} = Sub(%q{0}, %v{2})",
        "%v{0} = Max(%v{1}, %v{2})",
        ("%s{0} = Shape(%v{2}) %c{0} = ConstantOfShape(%s{0}) {{value = f32[1] 0.5}} "
         "%v{0} = Mul(%v{1}, %c{0})"),
        "%m{0} = ReduceSum(%v{2}, %zero) %t{0} = Tanh(%m{0}) %v{0} = Add(%v{1}, %t{0})",
        "%d{0} = RandomUniformLike(%v{2}) {{stream = {0}}} %v{0} = Mul(%v{1}, %d{0})",
        ("%z{0} = NonZero(%v{2}) %s{0} = Size(%z{0}) %c{0} = Cast(%s{0}) {{to = f32}} %t{0} = Tanh(%c{0}) "
         "%v{0} = Mul(%v{1}, %t{0})"),
        ("%m{0} = ReduceSum(%v{2}) {{keepdims = 0}} %h{0} = Constant f32[] 0.37 "
         "%g{0} = Greater(%m{0}, %h{0}) %v{0} = If(%g{0}) "
         "region() captures(%a = %v{1}, %b = %w{3}) {{ %p = MatMul(%a, %b) %t = Sin(%p) return %t }} "
         "region() captures(%a = %v{2}) {{ return %a }}")};
    const int near = i - 1;
    const int far = random() % i;
    const int weight = random() % count;
    text += " " + fmt::vformat(kinds[random() % (coupled ? kinds.size() : 5)],
                               fmt::make_format_args(i, near, far, weight));
  }
  return text + Format(" return %v{}, %v{} }}", count, random() % count);
}

// Counts what the placements were like, so that the test cannot pass on one sort alone.
class RandomPlacements : public ::testing::Test {
 protected:
  void Compare(const std::string& text, std::mt19937& random) {
    const DevicePlacement::Use whole = On(AmpleDevices(1), text).placement()->devices[0];
    std::vector<int64_t> budgets(1 + random() % 4);
    for (int64_t& kib : budgets)
      kib = 1 + (whole.weight_bytes * (3 + random() % 9) / 10 + 8 * whole.working_bytes) / 1024;
    SCOPED_TRACE(DevicesOf(budgets));
    try {
      const Session placed(ModelFromText(text), {.devices = DevicesOf(budgets)});
      for (const auto& use : placed.placement()->devices)
        ASSERT_LE(use.weight_bytes + use.working_bytes, use.spec.budget);
      const Session plain = Plain(text);
      const std::string printed = PrintGraph(placed.LoweredGraph());
      const std::unique_ptr<Graph> parsed = Parse(printed.substr(printed.find('\n')));
      for (const int64_t rows : {5, 1, 2}) {
        const std::vector<Tensor> inputs = RandomArguments(*plain.model().graph, rows, random);
        const std::vector<Tensor> expected = plain.Run(inputs).outputs;
        ASSERT_FALSE(expected.empty());
        ASSERT_TRUE(AreClose(placed.Run(inputs).outputs, expected)) << printed;
        // Outside a session, the random operators draw as in its first run.
        if (rows == 5) {
          ASSERT_TRUE(AreClose(EvaluateGraph(*parsed, inputs), expected)) << printed;
        }
      }
      ++compared_;
      with_copies_ += !placed.placement()->copies.empty();
      with_split_ += !placed.placement()->split_inputs.empty();
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::kLimit) << error.message();
      EXPECT_THAT(error.help(), HasSubstr("budget"));
    }
  }

  int compared_ = 0;
  int with_copies_ = 0;
  int with_split_ = 0;
};

TEST_F(RandomPlacements, OfNetworksGiveThePlainResults) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Compare(RandomNetwork(random, seed % 2 == 0), random);
  }
  EXPECT_GT(compared_, kSeeds / 3);
  EXPECT_GT(with_copies_, kSeeds / 10);
  EXPECT_GT(with_split_, kSeeds / 10);
}

TEST_F(RandomPlacements, OfImageGraphsGiveThePlainResults) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::string text = PrintGraph(*RandomGraph(random));
    Compare(text.substr(text.find('\n')), random);
  }
  EXPECT_GT(compared_, kSeeds / 3);
  EXPECT_GT(with_split_, kSeeds / 10);
}

TEST(Sessions, EveryLayoutGivesTheSameBitsForAnyBatch) {
  const Session plain = Plain(kLayers);
  std::mt19937 random(1);
  for (const std::string& devices : Layouts()) {
    const Session placed = On(devices, kLayers);
    for (const int64_t rows : {0, 1, 2, 7}) {
      const std::vector<Tensor> inputs = RandomArguments(*plain.model().graph, rows, random);
      EXPECT_TRUE(AreIdentical(placed.Run(inputs).outputs, plain.Run(inputs).outputs))
          << devices << " " << rows;
    }
    Profile profile;
    placed.Run(LayerInputs(7), {.profile = &profile});
    EXPECT_EQ(WorkersOf(profile).size(), placed.threads()) << devices;
  }
}

TEST(Sessions, InputsThatDisagreeOnTheBatchAreNotSplit) {
  const std::vector<Tensor> inputs = {LayerInputs(4)[0], LayerInputs(1)[1]};
  EXPECT_TRUE(
      AreIdentical(On(AmpleDevices(2), kLayers).Run(inputs).outputs, Plain(kLayers).Run(inputs).outputs));
}

TEST(Sessions, AFaultIsFoundAtTheUsersNodeAndItsIndexInTheWholeBatch) {
  std::vector<Tensor> bad_index = LayerInputs(7);
  bad_index[0].mutable_values<int64_t>()[5] = 64;
  std::vector<Tensor> bad_root = LayerInputs(7);
  bad_root[1].mutable_values<float>()[6 * 64 + 3] = -100;
  const Session plain = Plain(kLayers);
  ASSERT_THAT(Spell(plain.Run(bad_index)), HasSubstr("embed [5] 1 of 7"));
  ASSERT_THAT(Spell(plain.Check(bad_root)), HasSubstr("root [6, 3] 1 of 448"));
  for (const std::string& devices : Layouts()) {
    const Session placed = On(devices, kLayers);
    EXPECT_EQ(Spell(placed.Run(bad_index)), Spell(plain.Run(bad_index)));
    EXPECT_EQ(Spell(placed.Check(bad_root)), Spell(plain.Check(bad_root)));
    EXPECT_FALSE(placed.Check(LayerInputs(7)).diagnosed);
  }
}

// The output is finite, so only the device's flags can tell.
TEST(Sessions, TheScreenHearsFlagsAndPeaksOnTheDevices) {
  const std::string text = R"(graph(%x: f32[n, 2]) {
    %square = Mul(%x, %x) %root = Sqrt(%square) %y = Div(%x, %root) return %y })";
  const Session plain = Plain(text);
  const Session placed = On(AmpleDevices(2), text);
  const std::vector<Tensor> huge = {Tensor::Of<float>({2, 2}, {1, 2, 3, 1e30F})};
  EXPECT_THAT(Spell(placed.Check(huge)), HasSubstr("square [1, 1]"));
  EXPECT_EQ(Spell(placed.Check(huge)), Spell(plain.Check(huge)));

  Profile profile;
  const Outcome narrow = placed.Check({Tensor::Of<float>({2, 2}, {1, 2, 3, 100})}, {.as = ElementType::kF16},
                                      {.profile = &profile});
  EXPECT_FALSE(narrow.diagnosed);
  EXPECT_EQ(std::ranges::max(narrow.headroom, {}, &Headroom::peak).peak, 10'000);
  EXPECT_THAT(WorkersOf(profile), ElementsAre(0, 1));
}

TEST(Sessions, ARunBeyondTheBudgetIsRefusedAndTheNextOneWorks) {
  const Session placed = On(DevicesOf({30, 30}), kLayers);
  EXPECT_THAT([&] { placed.Run(LayerInputs(100)); }, FailsWith(ErrorKind::kLimit, "for these inputs"));
  EXPECT_EQ(placed.Run(LayerInputs(2)).outputs.at(0).FloatAt(0), 3);
  EXPECT_THAT([] { On(DevicesOf({15, 15, 15}), kLayers); },
              FailsWith(ErrorKind::kLimit, "node 'embed' (Gather) needs 16"));
}

TEST(Sessions, TheBudgetHoldsWhereSizesDependOnData) {
  for (const std::string nodes :
       {"%y = Expand(%x, %count)", "%zeros = ConstantOfShape(%count) %y = RandomUniformLike(%zeros)",
        "%trips = Squeeze(%count) %y = Loop(%trips, _) region(%trip, %going) captures(%x) { return %going, "
        "%x }"}) {
    const Session placed = On(DevicesOf({4}), "graph(%x: f32[], %count: i64[1]) { " + nodes + " return %y }");
    const auto run = [&](int64_t count) {
      return placed.Run({Tensor::Scalar(1.0F), Tensor::Vector<int64_t>({count})}).outputs.at(0);
    };
    EXPECT_THAT([&] { run(2000); }, FailsWith(ErrorKind::kLimit, "device 0 needs")) << nodes;
    EXPECT_EQ(run(1000).size(), 1000);
  }
}

TEST(Sessions, AGuessAtOpenSizesRefusesNoModel) {
  for (const size_t rank : {3, 8, 16}) {
    const std::string sizes = Join(std::vector<std::string>(rank, "?"));
    const Session placed = On(DevicesOf({4}), "graph(%x: f32[" + sizes + "]) { %y = Neg(%x) return %y }");
    EXPECT_THAT(Join(placed.placement()->reasons), HasSubstr("taken as 1"));
    EXPECT_EQ(placed.Run({Tensor::Filled(ElementType::kF32, Shape(rank, 1), 2)}).outputs.at(0).FloatAt(0),
              -2);
  }
}

// There is no room for a second copy of the weight.
TEST(Sessions, StateAndDrawsGoOnFromRunToRunAsWithoutDevices) {
  const auto counter = [](const SessionOptions& options) {
    Model model = ModelFromText(R"(graph(%x: f32[n, 64], %total: f32[1, 64]) {
      %w = Constant f32[64, 64] 0.125
      %noise = RandomNormalLike(%x)
      %noisy = Add(%x, %noise)
      %mixed = MatMul(%noisy, %w)
      %y = Add(%mixed, %total)
      %axes = Constant i64[1] 0
      %next = ReduceMean(%y, %axes)
      return %y, %next })");
    model.inputs[1].default_value = Tensor::Filled(ElementType::kF32, {1, 64}, 5);
    model.outputs[1].feeds = "total";
    return Session(std::move(model), options);
  };
  const Session plain = counter({.threads = 1});
  const Session placed = counter({.devices = DevicesOf({30, 1})});
  const std::vector<Tensor> inputs = {Tensor::Zeros(ElementType::kF32, {3, 64}), Tensor()};
  for (int run = 0; run < 3; ++run) {
    EXPECT_TRUE(AreClose(placed.Run(inputs).outputs, plain.Run(inputs).outputs));
    EXPECT_TRUE(AreClose(placed.Check(inputs).outputs, plain.Check(inputs).outputs));
  }
}

TEST(Sessions, TextThatADeviceMakesOutlivesTheSession) {
  const std::vector<std::string_view> words = {"a", "b", "c"};
  const Outcome outcome = On(AmpleDevices(2), R"(graph(%x: string[n]) {
    %twice = StringConcat(%x, %x) %y = StringConcat(%twice, %x) return %y })")
                              .Run({MakeStrings({3}, words)});
  EXPECT_EQ(StringAt(outcome.outputs.at(0), 0), "aaa");
  EXPECT_EQ(StringAt(outcome.outputs.at(0), 2), "ccc");
}

constexpr const char* kLoop = R"(graph(%trips: i64[], %x: f32[2]) {
  %y = Loop(%trips, _, %x) region(%trip, %going, %sum) { %next = Neg(%sum) return %going, %next }
  return %y })";

std::vector<Tensor> Trips(int64_t count) { return {Tensor::Scalar(count), Tensor::Vector<float>({1, 2})}; }

// The first caller's run has no end, so the second ends only on another device.
TEST(Sessions, ASecondCallerGetsTheIdleDeviceAndCancellingStopsOnlyItsOwnRun) {
  const Session placed = On(AmpleDevices(2), kLoop);
  std::promise<void> begun;
  std::atomic<bool> stop = false;
  std::thread first([&] {
    int asked = 0;
    const auto should_stop = [&, caller = std::this_thread::get_id()] {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      if (++asked == 2) begun.set_value();
      return stop.load();
    };
    EXPECT_THAT([&] { placed.Run(Trips(INT64_MAX), {.should_stop = should_stop}); },
                FailsWith(ErrorKind::kCancelled, "cancelled"));
  });
  begun.get_future().wait();
  for (const int device : {1, 0}) {
    Profile profile;
    EXPECT_EQ(placed.Run(Trips(3), {.profile = &profile}).outputs.at(0).FloatAt(1), -2);
    EXPECT_THAT(WorkersOf(profile), ElementsAre(device));
    if (!stop.exchange(true)) first.join();
  }
}

TEST(Sessions, ManyCallersMixRunsChecksFaultsAndCancellations) {
  for (const std::string& devices : Layouts()) {
    const Session placed = On(devices, kLayers);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&, caller] {
        for (int turn = 0; turn < 20; ++turn) {
          const int64_t rows = 1 + (caller + turn) % 5;
          const int root = 3 + caller + turn;
          std::vector<Tensor> inputs = LayerInputs(rows, root * root - 8);
          const Tensor expected = Tensor::Filled(ElementType::kF32, {rows, 64}, root);
          if (turn % 7 == caller) {
            inputs[0].mutable_values<int64_t>().back() = -65;
            EXPECT_THAT(Spell(placed.Run(inputs)), HasSubstr(Format("embed [{}]", rows - 1)));
            continue;
          }
          int asked = 0;
          const RunOptions options{.should_stop = [&] { return turn % 4 == 0 && ++asked > 1; }};
          try {
            const Outcome outcome =
                turn % 3 == 0 ? placed.Check(inputs, {}, options) : placed.Run(inputs, options);
            EXPECT_FALSE(outcome.diagnosed);
            EXPECT_TRUE(AreClose(outcome.outputs, {expected}));
          } catch (const Error& error) {
            EXPECT_TRUE(error.kind() == ErrorKind::kCancelled && asked > 1) << error.message();
          }
        }
      });
    }
  }
}

#if !defined(__SANITIZE_THREAD__)  // ThreadSanitizer refuses new threads after a fork.
TEST(SessionsDeathTest, AForkedChildStartsItsOwnDevices) {
  auto placed = std::make_unique<Session>(ModelFromText(kLayers), SessionOptions{.devices = Layouts()[2]});
  const auto root = [&] { return static_cast<int>(placed->Run(LayerInputs(4)).outputs.at(0).FloatAt(200)); };
  ASSERT_EQ(root(), 3);
  const auto use_and_drop = [&] {
    const int result = root();
    placed.reset();
    return result;
  };
  EXPECT_EXIT((alarm(20), _exit(use_and_drop())), ::testing::ExitedWithCode(3), "");
  EXPECT_EXIT((alarm(20), placed.reset(), _exit(0)), ::testing::ExitedWithCode(0), "");
  EXPECT_EQ(root(), 3);
}
#endif

}  // namespace
}  // namespace tensorsan::testing
