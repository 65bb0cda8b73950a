#include "devices/device.h"

#include <unistd.h>

#include <cfenv>
#include <fstream>
#include <future>
#include <thread>

#include "devices/async_run.h"
#include "devices/helpers.h"

namespace tensorsan::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

class FakeHardware : public ::testing::Test {
 protected:
  FakeHardware() { Write("proc/meminfo", "MemTotal: 6144 kB\n"); }
  ~FakeHardware() override { fs::remove_all(hardware_.root); }

  void Write(const std::string& path, const std::string& text) const {
    fs::create_directories((hardware_.root / path).parent_path());
    std::ofstream(hardware_.root / path) << text;
  }
  void AddNode(int number, const std::string& cores, int kib) const {
    const std::string folder = Format("sys/devices/system/node/node{}/", number);
    Write(folder + "cpulist", cores + "\n");
    Write(folder + "meminfo", Format("Node {0} MemTotal:  {1} kB\nNode {0} MemFree: 1 kB\n", number, kib));
  }
  std::string Parsed(std::string_view text) const {
    return Join(ParseDevices(text, hardware_), "; ", [](const DeviceSpec& spec) {
      return Format("{} x{} {}K", Describe(spec.cores), spec.threads, spec.budget / 1024);
    });
  }

  Hardware hardware_{{0, 1, 2, 3, 4, 5, 8, 9},
                     fs::temp_directory_path() / Format("tensorsan-numa-{}", getpid())};
};

TEST_F(FakeHardware, EachNodeWithAnAllowedCoreIsADevice) {
  EXPECT_EQ(Parsed("numa"), "0-5+8-9 x8 6144K");
  Write("sys/devices/system/node/online", "0-1,3-4\n");
  AddNode(0, "0-1,8-9", 1000);
  AddNode(1, "2-7", 2000);
  AddNode(3, "10-11", 3000);
  AddNode(4, "", 4000);
  EXPECT_EQ(Parsed("numa"), "0-1+8-9 x4 1000K; 2-5 x4 2000K");
  EXPECT_EQ(Parsed("numa:1M"), "0-1+8-9 x4 1024K; 2-5 x4 1024K");
  Write("proc/self/cgroup", "0::/\n");
  Write("sys/fs/cgroup/cpu.max", "400000 100000\n");
  EXPECT_EQ(Parsed("numa"), "0-1+8-9 x2 1000K; 2-5 x2 2000K");
}

TEST_F(FakeHardware, AListGivesCoresAndBudgets) {
  EXPECT_EQ(Parsed("8+0-2+1:1.5M,3,3-4"), "0-2+8 x4 1536K; 3 x1 2048K; 3-4 x2 2048K");
  EXPECT_EQ(Parsed(" 0 - 1 + 8 : 2 MB, 3\n"), "0-1+8 x3 2048K; 3 x1 3072K");
  for (const auto& [text, words] :
       std::vector<std::pair<std::string, std::string>>{{"0,", "'' is not a set of cores"},
                                                        {"3-1", "not a set"},
                                                        {"-1", "not a set"},
                                                        {"0-1-2", "not a set"},
                                                        {"0-99999999999", "not a set"},
                                                        {"gpu", "not a set"},
                                                        {"0 1", "not a set"},
                                                        {" ", "not a set"},
                                                        {"0:12", "'12' is not a size"},
                                                        {"0:", "not a size"},
                                                        {"4-6", "may not use core 6, only 0-5+8-9"},
                                                        {"0,numa", "stand alone"},
                                                        {std::string(300, ','), "the limit is 256"}}) {
    EXPECT_THAT(([&, &text = text] { Parsed(text); }), FailsWith(ErrorKind::kInvalid, words)) << text;
  }
}

TEST(Device, AllItsThreadsArePinnedAndRoundToNearest) {
  DeviceSpec spec = OneCore(1);
  spec.threads = 2;
  Device device(0, spec, 0);
  std::fesetround(FE_UPWARD);
  device.Start();
  std::fesetround(FE_TONEAREST);
  std::vector<Cores> masks(2);
  std::vector<float> sums(2);
  std::promise<void> done;
  device.Post([&](RunContext& context) {
    std::atomic<int> begun = 0;
    context.For(2, [&](int64_t task, std::byte* /*scratch*/) {
      for (++begun; begun < 2;) std::this_thread::yield();
      masks[task] = Hardware::OfThisThread().allowed;
      const volatile float tiny = 1e-20F;
      sums[task] = 1 + tiny;
    });
    done.set_value();
  });
  done.get_future().wait();
  EXPECT_THAT(masks, ElementsAre(spec.cores, spec.cores));
  EXPECT_THAT(sums, ElementsAre(1, 1));
}

TEST(Device, AReservationReturnsWhenItEnds) {
  Device device(0, OneCore(0, 100), 0);
  {
    const Device::Reservation held = device.Reserve(60);
    EXPECT_THAT([&] { device.Reserve(41); }, FailsWith(ErrorKind::kLimit, "device 0 cannot reserve"));
    EXPECT_EQ(device.free_bytes(), 40);
  }
  EXPECT_EQ(device.free_bytes(), 100);
}

class AsyncRuns : public ::testing::Test {
 protected:
  using List = std::vector<Tensor>;

  AsyncRuns() {
    first_.Start();
    second_.Start();
  }

  static AsyncValue Step(AsyncRun& run, Device* device, AsyncValues operands, AsyncRun::Work work) {
    return run.Add(device, std::move(operands), 1, std::move(work))[0];
  }
  static List SumPlusOne(const List& operands, RunContext& /*context*/) {
    int64_t sum = 1;
    for (const Tensor& operand : operands) sum += operand.IntegerAt(0);
    return {Tensor::Scalar(sum)};
  }
  static List UntilCancelled(const List& /*operands*/, RunContext& context) {
    for (;; std::this_thread::yield()) context.StopIfAsked();
  }

  Device first_{0, OneCore(0), 0};
  Device second_{1, OneCore(1), 1};
  ThreadPool pool_{1};
  RunContext host_{pool_};
};

TEST_F(AsyncRuns, StepsFollowTheirOperandsAcrossDevicesAndTheHost) {
  std::mt19937 random(1);
  AsyncRun run(host_);
  AsyncValues values = {AsyncValue(Tensor::Scalar(int64_t{0}))};
  std::vector<int64_t> expected = {0};
  for (int step = 0; step < 200; ++step) {
    const size_t a = random() % values.size();
    const size_t b = random() % values.size();
    Device* device = std::array<Device*, 3>{&first_, &second_, nullptr}[random() % 3];
    const auto work = [device, host = std::this_thread::get_id()](const List& operands, RunContext& context) {
      EXPECT_EQ(std::this_thread::get_id() == host, device == nullptr);
      return SumPlusOne(operands, context);
    };
    values.push_back(Step(run, device, {values[a], values[b]}, work));
    expected.push_back(expected[a] + expected[b] + 1);
  }
  const List results = run.Await(values);
  for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i].IntegerAt(0), expected[i]);
}

TEST_F(AsyncRuns, AnErrorSkipsItsUsersAndCancelsItsNeighbours) {
  AsyncRun run(host_);
  const AsyncValue endless = Step(run, &first_, {}, UntilCancelled);
  AsyncValue failed =
      Step(run, &second_, {}, [](auto&&...) -> List { throw Error(ErrorKind::kFault, "the cause"); });
  for (int step = 0; step < 20'000; ++step) {
    failed = Step(run, &first_, {endless, failed}, [](auto&&...) {
      ADD_FAILURE() << "it ran after an error";
      return List(1);
    });
  }
  EXPECT_THAT(([&] { run.Await({endless, failed}); }), FailsWith(ErrorKind::kFault, "the cause"));
  EXPECT_THAT([&] { endless.Get(); }, FailsWith(ErrorKind::kCancelled, "cancelled"));
}

TEST_F(AsyncRuns, ACancelledRunDoesNotWaitForABusyDeviceAndLeavesItNoTensor) {
  std::promise<void> release;
  first_.Post([released = release.get_future().share()](RunContext& /*context*/) { released.wait(); });
  int asked = 0;
  const std::function<bool()> should_stop = [&] { return ++asked > 1; };
  host_.should_stop = &should_stop;
  const Tensor input = Tensor::Scalar(int64_t{1});
  {
    AsyncRun run(host_);
    const AsyncValue queued = Step(run, &first_, {AsyncValue(input)}, SumPlusOne);
    EXPECT_THAT([&] { run.Await({queued}); }, FailsWith(ErrorKind::kCancelled, "cancelled"));
  }
  EXPECT_TRUE(input.is_sole_owner());
  release.set_value();
}

TEST_F(AsyncRuns, WhatTheHostsCallbackThrowsEndsTheStepsFirst) {
  std::atomic<bool> begun = false;
  std::atomic<bool> ended = false;
  const std::function<bool()> should_stop = [&] {
    return begun ? throw std::runtime_error("interrupted") : false;
  };
  host_.should_stop = &should_stop;
  const auto work = [&](const List& /*operands*/, RunContext& context) {
    for (begun = true; !(*context.should_stop)();) std::this_thread::yield();
    ended = true;
    return List(1);
  };
  const auto await = [&] {
    AsyncRun run(host_);
    run.Await({Step(run, &first_, {}, work)});
  };
  EXPECT_THROW(await(), std::runtime_error);
  EXPECT_TRUE(ended);
}

}  // namespace
}  // namespace tensorsan::testing
