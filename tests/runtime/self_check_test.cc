#include "runtime/self_check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/float_flags.h"
#include "kernels/tasks.h"
#include "passes/graphs.h"
#include "runtime/arena.h"
#include "runtime/schedule_audit.h"

namespace tensorsan::testing {
namespace {

using kernels::Call;
using kernels::FloatInput;
using kernels::FloatOutput;
using ::testing::AllOf;
using ::testing::HasSubstr;
using Body = std::function<void(const Call&)>;

constexpr int64_t kCount = 13;  // Not a whole number of vectors.
constexpr size_t kScratchBytes = 100;

class TestKernel final : public kernels::Kernel {
 public:
  TestKernel(Body body, size_t scratch_bytes) : body_(std::move(body)), scratch_bytes_(scratch_bytes) {}
  std::string_view name() const override { return "planted"; }
  size_t scratch_bytes() const override { return scratch_bytes_; }
  void Run(const Call& call) const override { body_(call); }

 private:
  Body body_;
  size_t scratch_bytes_;
};

void Increment(const Call& call) {
  call.workers.For(kCount, [&](int64_t i, std::byte*) { FloatOutput(call)[i] = FloatInput(call, 0)[i] + 1; });
}

void Read(const void* base, ptrdiff_t offset) {
  [[maybe_unused]] const char byte = static_cast<const volatile char*>(base)[offset];
}

void Write(const void* base, ptrdiff_t offset) {
  static_cast<volatile char*>(const_cast<void*>(base))[offset] = 1;
}

std::string InternalErrorOf(FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kInternal);
    return error.message();
  }
  return "";
}

// Builds schedules by hand, over vectors of floats.
class SelfChecks : public ::testing::Test {
 protected:
  SelfChecks() { context_.self_check = std::make_shared<SelfCheck>(1); }

  View Start(size_t arena_bytes = 1024) {
    schedule_ = {};
    schedule_.arena_bytes = arena_bytes;
    return Add({Buffer::Kind::kArgument, 0});
  }
  View Slot(size_t offset, int64_t count = kCount) { return Add({Buffer::Kind::kArena, offset}, count); }
  View Result() {
    return schedule_.results.emplace_back(Add({Buffer::Kind::kResult, schedule_.results.size()}));
  }

  // The steps' nodes are named "a", "b", "c", "d", "a" and so on.
  Step& AddStep(std::vector<View> inputs, const View& output, Body body = Increment,
                size_t scratch_bytes = 0) {
    return schedule_.steps.emplace_back(Step{nodes_[schedule_.steps.size() % nodes_.size()],
                                             std::make_unique<TestKernel>(std::move(body), scratch_bytes),
                                             std::move(inputs),
                                             {output}});
  }

  std::vector<Tensor> Run() {
    return schedule_.Run({Tensor::Filled(ElementType::kF32, {kCount}, 1)}, context_);
  }
  std::string RunError() {
    return InternalErrorOf([&] { Run(); });
  }
  std::string AuditError(const Dependencies& edges) {
    return InternalErrorOf([&] { AuditSchedule(schedule_, edges); });
  }

  // Steps of mixed sizes that read earlier results, some with scratch, in a planned arena. They cannot run.
  void PlanRandomSteps(size_t count, std::mt19937& random) {
    Start();
    std::vector<View> outputs;
    std::vector<Lifetime> blocks;  // An output and a scratch for each step.
    for (size_t time = 0; time < count; ++time) {
      std::vector<View> inputs;
      for (size_t reads = time == 0 ? 0 : random() % 3; reads > 0; --reads) {
        const size_t source = time - 1 - random() % std::min<size_t>(time, 12);
        inputs.push_back(outputs[source]);
        blocks[2 * source].last_step = time;
      }
      outputs.push_back(Slot(0, random() % 100));
      const Step& step = AddStep(inputs, outputs.back(), {}, random() % 4 == 0 ? random() % 300 : 0);
      blocks.push_back({outputs.back().byte_size(), time, time});
      blocks.push_back({step.scratch_bytes(), time, time});
    }
    const ArenaLayout layout = PlanArena(blocks);
    for (size_t time = 0; time < count; ++time) {
      schedule_.buffers[outputs[time].buffer].position = layout.offsets[2 * time];
      schedule_.steps[time].scratch_offset = layout.offsets[2 * time + 1];
    }
    schedule_.arena_bytes = layout.bytes;
  }

  // The definition of a race, pair by pair and with no shortcut.
  bool HasRace(const Dependencies& edges) const {
    struct Touch {
      size_t time, begin, bytes;
      bool writes;
    };
    std::vector<Touch> touches;
    std::vector<std::vector<bool>> follows(edges.size(), std::vector<bool>(edges.size()));
    for (size_t time = 0; time < edges.size(); ++time) {
      const Step& step = schedule_.steps[time];
      const auto touch = [&](const View& view, bool writes) {
        touches.push_back({time, schedule_.buffers[view.buffer].position, view.byte_size(), writes});
      };
      for (const View& input : step.inputs) touch(input, false);
      touch(step.outputs[0], true);
      touches.push_back({time, step.scratch_offset, step.scratch_bytes(), true});
      follows[time][time] = true;
      for (const size_t earlier : edges[time]) {
        for (size_t i = 0; i <= earlier; ++i) follows[time][i] = follows[time][i] || follows[earlier][i];
      }
    }
    for (const Touch& a : touches) {
      for (const Touch& b : touches) {
        const bool overlap = std::max(a.begin, b.begin) < std::min(a.begin + a.bytes, b.begin + b.bytes);
        if (a.time < b.time && overlap && (a.writes || b.writes) && !follows[b.time][a.time]) return true;
      }
    }
    return false;
  }

  Schedule schedule_;
  ThreadPool pool_{2};
  RunContext context_{pool_};

 private:
  View Add(Buffer buffer, int64_t count = kCount) {
    schedule_.buffers.push_back(std::move(buffer));
    return {schedule_.buffers.size() - 1, ElementType::kF32, {count}};
  }

  std::unique_ptr<Graph> graph_ = Parse(R"(graph(%x: f32[1]) {
    %a = Neg(%x)  %b = Neg(%a)  %c = Neg(%b)  %d = Neg(%c)  return %d })");
  std::vector<Node*> nodes_ = graph_->nodes();
};

TEST_F(SelfChecks, CatchesAnOverrunOfOneByteAtEitherEndOfEveryBuffer) {
  struct Target {
    std::string name;
    ptrdiff_t bytes;
    const void* (*address)(const Call&, std::byte*);
  };
  const std::vector<Target> targets = {
      {"input 0", 4 * kCount, [](const Call& call, std::byte*) { return call.inputs[0]; }},
      {"output 0", 4 * kCount, [](const Call& call, std::byte*) -> const void* { return call.outputs[0]; }},
      {"scratch", 128, [](const Call& call, std::byte*) -> const void* { return call.scratch; }},
      {"worker scratch", kernels::kWorkerScratchBytes,
       [](const Call&, std::byte* own) -> const void* { return own; }},
  };
  for (const Target& target : targets) {
    for (const auto touch : {Read, Write}) {
      for (const ptrdiff_t offset :
           {ptrdiff_t{-1}, ptrdiff_t{0}, target.bytes - 1, target.bytes, target.bytes + 99999}) {
        const bool inside = offset >= 0 && offset < target.bytes;
        if (inside && touch == Write) continue;
        const View x = Start();
        const auto body = [&](const Call& call) {
          Increment(call);
          call.workers.For(1, [&](int64_t, std::byte* own) { touch(target.address(call, own), offset); });
        };
        AddStep({x}, Result(), body, 128);
        const std::string expected =
            Format("self-check: kernel 'planted' of {} reaches {} of its {}, at byte {} of {}",
                   Describe(*schedule_.steps[0].node), offset < 0 ? "before the start" : "past the end",
                   target.name, offset, target.bytes);
        EXPECT_EQ(RunError(), inside ? "" : expected);
      }
    }
  }
}

TEST_F(SelfChecks, CatchesFaultyKernels) {
  const auto scratch_of = [](const Call& call) { return reinterpret_cast<float*>(call.scratch); };
  const auto after_increment = [](const Body& fault) -> Body {
    return [fault](const Call& call) {
      Increment(call);
      fault(call);
    };
  };
  const std::vector<std::pair<std::string, Body>> cases = {
      {"leaves element 12 of its output 0 unwritten",
       [](const Call& call) { std::fill_n(FloatOutput(call), kCount - 1, 0); }},
      {"past the end of its scratch, at byte 100 of 100",
       after_increment([](const Call& call) { Write(call.scratch, kScratchBytes); })},
      {"writes to its input 0", after_increment([](const Call& call) { Write(call.inputs[0], 5); })},
      {"as element 2 of its output 0: it depends on unwritten memory",
       after_increment([&](const Call& call) { FloatOutput(call)[2] = *scratch_of(call) > 0 ? 1 : 0; })},
      {"flags that depend on unwritten memory",
       after_increment([&](const Call& call) { *scratch_of(call) *= 4; })},
      {"leaves element 3 of its output 0 unwritten", after_increment([](const Call& call) {
         call.workers.For(1, [](int64_t, std::byte* own) { *reinterpret_cast<float*>(own) = 1; });
         call.workers.For(
             1, [&](int64_t, std::byte* own) { FloatOutput(call)[3] = *reinterpret_cast<float*>(own); });
       })},
      {"the order of its tasks", after_increment([](const Call& call) {
         call.workers.For(2,
                          [&](int64_t task, std::byte*) { *FloatOutput(call) = static_cast<float>(task); });
       })},
      {"whether it writes over its input",
       [](const Call& call) {
         for (int64_t i = 0; i < kCount; ++i) FloatOutput(call)[i] = *FloatInput(call, 0) + 1;
       }},
  };
  for (const auto& [message, body] : cases) {
    const View x = Start();
    const View first = Slot(0);
    const View in_place = Slot(0);
    AddStep({x}, first);
    AddStep({first}, in_place, body, kScratchBytes).scratch_offset = 64;
    AddStep({in_place}, Result());
    EXPECT_THAT(RunError(), AllOf(HasSubstr("kernel 'planted' of"), HasSubstr("'b'"), HasSubstr(message)));
  }
}

TEST_F(SelfChecks, CatchesFaultyPlans) {
  struct Case {
    size_t second_offset;
    size_t scratch_offset;
    std::string message;
  };
  // Step a writes at 64. Step b reads that and writes a second slot. Step c reads the first again.
  for (const Case& each : std::vector<Case>{
           {128, 256, ""},
           {64, 256,
            "'c' (Neg) reads its input 0 from a stale slot, which holds the output 0 of kernel 'planted' of "
            "node 'b'"},
           {112, 256, "'b' (Neg) has its output 0 on top of its input 0"},
           {128, 0, "'b' (Neg) has its scratch on top of its input 0"},
           {128, 128, "'b' (Neg) has its scratch on top of its output 0"},
           {1000, 256, "'b' (Neg) has its output 0 outside the memory"},
       }) {
    const View x = Start();
    const View first = Slot(64);
    AddStep({x}, first);
    AddStep({first}, Slot(each.second_offset), Increment, kScratchBytes).scratch_offset = each.scratch_offset;
    AddStep({first}, Result());
    const std::string error = RunError();
    EXPECT_THAT(error, HasSubstr(each.message));
    EXPECT_EQ(error.empty(), each.message.empty()) << error;
  }

  Start();
  AddStep({Slot(0)}, Result());
  EXPECT_THAT(RunError(), HasSubstr("'a' (Neg) reads its input 0 from bytes that no step has written"));
  Start();
  Result();
  EXPECT_THAT(RunError(), HasSubstr("no step writes result 0"));
  const View x = Start();
  AddStep({x}, x);
  EXPECT_THAT(RunError(), HasSubstr("'a' (Neg) has its output 0 outside the memory"));
}

TEST_F(SelfChecks, ReuseOfASlotAddsAnEdgeAndItsLossIsCaught) {
  const View x = Start();
  const View first = Slot(0);
  const View reused = Slot(0);
  AddStep({x}, first);
  AddStep({first}, Result());
  AddStep({x}, reused);
  AddStep({reused}, Result());
  ASSERT_EQ(schedule_.dependencies(), (Dependencies{{}, {0}, {1}, {2}}));
  EXPECT_EQ(RunError(), "");
  EXPECT_THAT(
      AuditError({{}, {0}, {0}, {2}}),
      HasSubstr("no edge orders kernel 'planted' of node 'b' (Neg) before kernel 'planted' of node 'c'"));
}

TEST_F(SelfChecks, TheAuditMissesAnEdgeJustWhenItsLossMakesARace) {
  std::mt19937 random(1);
  std::set<bool> verdicts;
  for (int trial = 0; trial < 20; ++trial) {
    PlanRandomSteps(10 + 7 * trial, random);
    ASSERT_FALSE(HasRace(schedule_.dependencies()));
    ASSERT_EQ(AuditError(schedule_.dependencies()), "");
    for (int loss = 0; loss < 10; ++loss) {
      Dependencies edges = schedule_.dependencies();
      std::vector<size_t>& earlier = edges[random() % edges.size()];
      if (!earlier.empty()) earlier.erase(earlier.begin() + random() % earlier.size());
      const bool races = HasRace(edges);
      ASSERT_EQ(!AuditError(edges).empty(), races) << trial;
      verdicts.insert(races);
    }
  }
  EXPECT_EQ(verdicts.size(), 2);
}

TEST_F(SelfChecks, ScalesToManySteps) {
  constexpr size_t kSteps = 20000;
  std::mt19937 random(2);
  PlanRandomSteps(kSteps, random);
  size_t edges = 0;
  for (const std::vector<size_t>& earlier : schedule_.dependencies()) edges += earlier.size();
  EXPECT_LT(edges, 5 * kSteps);
  EXPECT_EQ(AuditError(schedule_.dependencies()), "");
}

TEST_F(SelfChecks, TheSeedPicksAmongAllOrdersThatTheEdgesAllow) {
  const View x = Start();
  for (const size_t offset : {0, 64}) {
    const View slot = Slot(offset);
    AddStep({x}, slot);
    AddStep({slot}, Result());
  }
  const auto order_for = [&](uint64_t seed) {
    Profile profile;
    context_.profile = &profile;
    context_.self_check = std::make_shared<SelfCheck>(seed);
    for (const Tensor& result : Run())
      EXPECT_TRUE(Identical(result, Tensor::Filled(ElementType::kF32, {kCount}, 3)));
    context_.profile = nullptr;
    return Join(profile, "", [](const StepTime& step) { return step.origins.front()->name; });
  };
  std::set<std::string> orders;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    const std::string order = order_for(seed);
    EXPECT_EQ(order_for(seed), order);
    orders.insert(order);
  }
  EXPECT_EQ(orders, (std::set<std::string>{"abcd", "acbd", "acdb", "cabd", "cadb", "cdab"}));
}

TEST_F(SelfChecks, DeadSlotsHoldPoisonAndAlarmsAreThoseOfTheData) {
  const View x = Start();
  const View slot = Slot(0);
  const auto overflow = [](const Call& call) {
    std::fill_n(FloatOutput(call), kCount, *FloatInput(call, 0) * 3e38F);
  };
  AddStep({x}, slot);
  AddStep({slot}, Result(), overflow);
  TakeFaultFlags();
  Run();
  EXPECT_EQ(context_.alarms.Take(), (std::set<Alarm>{{schedule_.steps[1].node, FE_OVERFLOW}}));
  EXPECT_EQ(std::count(context_.Arena(0), context_.Arena(0) + 1024, std::byte{0xff}), 1024);
}

TEST(GuardPagesDeathTest, AFaultOutsideATrialStillEndsTheProcess) {
  GuardedPages pages;
  const std::byte* begin = pages.Reserve(1).data();
  EXPECT_EQ(CatchMemoryFault([&] { Read(begin, -1); }), begin - 1);
  EXPECT_DEATH(Read(begin, -1), "");
}

}  // namespace
}  // namespace tensorsan::testing
