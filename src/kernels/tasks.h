#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/kernel.h"

namespace tensorsan::kernels {

inline constexpr double kLeastCyclesPerTask = 10'000;

// How many tasks to make of work that takes about `cycles`: one if it is small, and else a few per worker, so
// that stealing can even out their speeds.
inline int64_t TaskCount(const Workers& workers, double cycles) {
  constexpr int64_t kTasksPerWorker = 4;
  const int64_t size = workers.size();
  if (size == 1) return 1;
  const auto count = static_cast<int64_t>(
      std::clamp(cycles / kLeastCyclesPerTask, 1.0, static_cast<double>(size * kTasksPerWorker)));
  return count > size ? count / size * size : count;
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

// One of `parts` ranges that cover [0, total) and differ in size by one at most.
inline Range Share(int64_t total, int64_t parts, int64_t index) {
  const int64_t size = total / parts;
  const int64_t larger = total % parts;
  const int64_t begin = index * size + std::min(index, larger);
  return {begin, begin + size + (index < larger ? 1 : 0)};
}

// Covers [0, items) with calls of `work(range, scratch)`.
inline void ForRanges(Workers& workers, int64_t items, double cycles_per_item,
                      FunctionRef<void(Range, std::byte*)> work) {
  if (items == 0) return;
  const int64_t tasks = std::min(items, TaskCount(workers, static_cast<double>(items) * cycles_per_item));
  workers.For(tasks, [&](int64_t task, std::byte* scratch) { work(Share(items, tasks, task), scratch); });
}

// Cuts a range over lines of `length` items at the ends of the lines, for `visit(line, part)`.
template <typename Visit>
void ForEachLine(Range range, int64_t length, Visit visit) {
  for (int64_t line = range.begin / length, start = line * length; start < range.end;
       ++line, start += length) {
    visit(line, Range{std::max<int64_t>(range.begin - start, 0), std::min(range.end - start, length)});
  }
}

inline const float* FloatInput(const Call& call, size_t index) {
  return static_cast<const float*>(call.inputs[index]);
}

inline float* FloatOutput(const Call& call) { return static_cast<float*>(call.outputs[0]); }

}  // namespace tensorsan::kernels
