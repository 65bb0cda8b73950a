#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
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

}  // namespace
}  // namespace tensorsan
