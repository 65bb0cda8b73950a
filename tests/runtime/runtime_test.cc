#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "base/float_flags.h"
#include "runtime/arena.h"
#include "runtime/run_context.h"

namespace tensorsan {
namespace {

TEST(Arena, BlocksThatLiveTogetherNeverOverlap) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Lifetime> blocks(random() % 40);
    for (Lifetime& block : blocks) {
      const size_t first = random() % 20;
      block = {random() % 3 == 0 ? 0 : random() % 5000, first, first + random() % 6};
    }
    const ArenaLayout layout = PlanArena(blocks);
    for (size_t a = 0; a < blocks.size(); ++a) {
      ASSERT_EQ(layout.offsets[a] % kAlignment, 0);
      ASSERT_LE(layout.offsets[a] + blocks[a].bytes, layout.bytes);
      for (size_t b = 0; b < a; ++b) {
        if (blocks[a].last_step < blocks[b].first_step || blocks[b].last_step < blocks[a].first_step)
          continue;
        ASSERT_TRUE(layout.offsets[a] + blocks[a].bytes <= layout.offsets[b] ||
                    layout.offsets[b] + blocks[b].bytes <= layout.offsets[a]);
      }
    }
  }
}

TEST(Arena, AChainNeedsTwoBlocks) {
  std::vector<Lifetime> chain;
  for (size_t step = 0; step < 1000; ++step) chain.push_back({4096, step, step + 1});
  EXPECT_EQ(PlanArena(chain).bytes, 2 * 4096);
}

TEST(ThreadPool, RunsEachTaskOnceForManyCallers) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&pool] {
      RunContext context(pool);
      for (int count = 0; count < 300; ++count) {
        std::vector<int> runs(count);
        context.For(count, [&](int64_t task, std::byte* scratch) {
          *scratch = std::byte{1};
          ++runs[task];
        });
        ASSERT_EQ(std::ranges::count(runs, 1), count);
      }
    });
  }
}

// Task 0 ends only after all the others, so those of its own share must be stolen, by a worker that was
// asleep.
TEST(ThreadPool, ASleepingWorkerStealsAndReportsItsFlags) {
  ThreadPool pool(2);
  RunContext context(pool);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> done = 0;
  TakeFaultFlags();
  context.For(8, [&](int64_t task, std::byte* /*scratch*/) {
    while (task == 0 && done != 7) std::this_thread::yield();
    if (std::this_thread::get_id() != caller) RaiseFaultFlags(FE_OVERFLOW);
    ++done;
  });
  EXPECT_EQ(TakeFaultFlags(), FE_OVERFLOW);
  context.For(8, [](int64_t /*task*/, std::byte* /*scratch*/) {});
  EXPECT_EQ(TakeFaultFlags(), 0);
}

TEST(ThreadPool, JobsStartAfterThoseTheyAwaitAndShareTheirLoops) {
  ThreadPool pool(3);
  RunContext context(pool);
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    Dependencies edges(random() % 30);
    for (size_t job = 0; job < edges.size(); ++job) {
      for (size_t earlier = 0; earlier < job; ++earlier) {
        if (random() % 6 == 0) edges[job].push_back(earlier);
      }
    }
    std::vector<int64_t> tasks_run(edges.size(), -1);
    const auto run = [&](size_t job, kernels::Workers& workers, int /*thread*/) {
      for (const size_t earlier : edges[job]) EXPECT_EQ(tasks_run[earlier], earlier);
      std::vector<int> runs(job);
      workers.For(std::ssize(runs), [&](int64_t task, std::byte* /*scratch*/) { ++runs[task]; });
      tasks_run[job] += 1 + std::ranges::count(runs, 1);
    };
    ASSERT_TRUE(context.TryRun({JobGraph(edges), run, [] {}}));
    for (size_t job = 0; job < edges.size(); ++job) ASSERT_EQ(tasks_run[job], job);
  }
}

// Each of the first two jobs ends only once the other has begun.
TEST(ThreadPool, BranchesRunSideBySideAndStayOnTheirThreads) {
  ThreadPool pool(2);
  RunContext context(pool);
  std::atomic<int> begun = 0;
  std::vector<int> threads(6);
  const auto run = [&](size_t job, kernels::Workers& /*workers*/, int thread) {
    threads[job] = thread;
    for (++begun; begun < 2;) std::this_thread::yield();
  };
  ASSERT_TRUE(context.TryRun({JobGraph({{}, {}, {0}, {1}, {2}, {3}}), run, [] {}}));
  EXPECT_EQ(threads, (std::vector{0, 1, 0, 1, 0, 1}));
}

#if !defined(__SANITIZE_THREAD__)  // ThreadSanitizer refuses new threads after a fork.
TEST(ThreadPoolDeathTest, AForkedChildStartsItsOwnThreads) {
  ThreadPool pool(2);
  const auto meet = [&] {
    std::atomic<int> begun = 0;
    RunContext(pool).For(2, [&](int64_t /*task*/, std::byte* /*scratch*/) {
      for (++begun; begun < 2;) std::this_thread::yield();
    });
    return begun.load();
  };
  ASSERT_EQ(meet(), 2);
  EXPECT_EXIT((alarm(20), _exit(meet())), testing::ExitedWithCode(2), "");
}
#endif

TEST(ResultPool, ReusesOnlyWhatNobodyHolds) {
  const Shape shape = {100'000};
  Tensor survivor;
  {
    ResultPool pool;
    survivor = pool.Uninitialized(ElementType::kF32, shape);
    const std::byte* dropped = pool.Uninitialized(ElementType::kF32, shape).data();
    EXPECT_NE(dropped, survivor.data());
    const Tensor elsewhere = Tensor::Uninitialized(ElementType::kF32, shape);
    EXPECT_NE(pool.Uninitialized(ElementType::kF64, shape).data(), dropped);
    EXPECT_EQ(pool.Uninitialized(ElementType::kF32, {100'100}).data(), dropped);
  }
  std::ranges::fill(survivor.mutable_values<float>(), 1);
  EXPECT_TRUE(survivor.is_sole_owner());
}

TEST(Cores, TheTightestQuotaCounts) {
  using Files = std::vector<std::pair<std::string, std::string>>;
  const auto quota_of = [](const std::string& groups, const Files& files) {
    const std::filesystem::path root = testing::TempDir() + "cores-" + std::to_string(getpid());
    const auto write = [&](const std::string& path, const std::string& text) {
      create_directories((root / path).parent_path());
      std::ofstream(root / path) << text << '\n';
    };
    write("proc/self/cgroup", groups);
    for (const auto& [path, text] : files) write("sys/fs/cgroup/" + path, text);
    const std::optional<int> quota = CoreQuota(root);
    remove_all(root);
    return quota;
  };
  EXPECT_EQ(quota_of("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_of("0::/", {{"cpu.max", "50000 100000"}}), 1);
  EXPECT_EQ(quota_of("0::/a/b", {{"a/cpu.max", "250000 100000"}, {"a/b/cpu.max", "800000 100000"}}), 3);
  const std::string version_1 = "5:cpuset:/x\n4:cpu,cpuacct:/docker/x";
  EXPECT_EQ(quota_of(version_1, {{"cpu/cpu.cfs_quota_us", "200000"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            2);
  EXPECT_EQ(quota_of(version_1, {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
}

}  // namespace
}  // namespace tensorsan
