#include "runtime/schedule_audit.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>

namespace tensorsan {
namespace {

constexpr size_t kNone = std::numeric_limits<size_t>::max();

// Bytes in one address space: the arena, and after it the results.
struct Access {
  enum class Role { kInput, kOutput, kScratch };

  Role role = Role::kInput;
  size_t position = 0;
  size_t buffer = kNone;
  size_t begin = 0;
  size_t end = 0;
};

std::string Name(const Access& access) {
  if (access.role == Access::Role::kScratch) return "scratch";
  return Format("{} {}", access.role == Access::Role::kInput ? "input" : "output", access.position);
}

// Bytes that every access takes or leaves as a whole.
struct Cell {
  size_t writer = kNone;
  const Access* written = nullptr;
  std::vector<size_t> readers;  // Since the write.
};

class Audit {
 public:
  explicit Audit(const Schedule& schedule) : schedule_(schedule), conflicts_(schedule.steps.size()) {
    size_t end = schedule.arena_bytes;
    for (const View& result : schedule.results) {
      result_offsets_.push_back(end);
      end += result.byte_size();
    }
    for (const Step& step : schedule.steps) accesses_.push_back(AccessesOf(step));
    for (const std::vector<Access>& accesses : accesses_) {
      for (const Access& access : accesses) borders_.insert(borders_.end(), {access.begin, access.end});
    }
    borders_.insert(borders_.end(), result_offsets_.begin(), result_offsets_.end());
    borders_.push_back(end);
    std::ranges::sort(borders_);
    borders_.erase(std::unique(borders_.begin(), borders_.end()), borders_.end());
    cells_.resize(borders_.size());
  }

  // Plays the steps in their listed order, and notes which must come before which.
  void FollowBytes() {
    for (size_t time = 0; time < accesses_.size(); ++time) {
      for (const Access& access : accesses_[time]) {
        for (Cell& cell : CellsOf(access.begin, access.end)) {
          access.role == Access::Role::kInput ? Read(time, access, cell) : Write(time, access, cell);
        }
      }
    }
    for (size_t i = 0; i < schedule_.results.size(); ++i) {
      const View& result = schedule_.results[i];
      if (schedule_.buffers[result.buffer].kind != Buffer::Kind::kResult) continue;
      const size_t begin = OffsetOf(result);
      for (const Cell& cell : CellsOf(begin, begin + result.byte_size())) {
        if (cell.writer == kNone) Fail(ErrorKind::kInternal, "self-check: no step writes result {}", i);
      }
    }
  }

  // Follows the edges from 64 steps at a time, a bit for each, so the memory stays linear.
  void RequireOrder(const Dependencies& dependencies) const {
    constexpr size_t kBits = 64;
    const size_t count = conflicts_.size();
    std::vector<uint64_t> ancestors(count);
    for (size_t base = 0; base < count; base += kBits) {
      const size_t end = std::min(base + kBits, count);
      size_t horizon = base;
      for (size_t first = base; first < end; ++first) {
        if (!conflicts_[first].empty()) horizon = std::max(horizon, conflicts_[first].back());
      }
      for (size_t time = base; time <= horizon; ++time) {
        ancestors[time] = time < end ? uint64_t{1} << (time - base) : 0;
        for (const size_t earlier : dependencies[time]) {
          if (earlier >= base) ancestors[time] |= ancestors[earlier];
        }
      }
      for (size_t first = base; first < end; ++first) {
        for (const size_t second : conflicts_[first]) {
          if ((ancestors[second] >> (first - base) & 1) != 0) continue;
          Fail(
              ErrorKind::kInternal,
              "self-check: no edge orders {} before {}, though they touch the same bytes and one writes them",
              StepAt(first), StepAt(second));
        }
      }
    }
  }

 private:
  std::string StepAt(size_t time) const { return Describe(schedule_.steps[time]); }

  size_t OffsetOf(const View& view) const {
    const Buffer& buffer = schedule_.buffers[view.buffer];
    return view.offset +
           (buffer.kind == Buffer::Kind::kResult ? result_offsets_[buffer.position] : buffer.position);
  }

  // The reads come first. Those of arguments and constants are left out, since no step may write them.
  std::vector<Access> AccessesOf(const Step& step) const {
    std::vector<Access> accesses;
    const auto add = [&](const Access& access, size_t limit) {
      if (access.end > limit) {
        Fail(ErrorKind::kInternal, "self-check: {} has its {} outside the memory that the run owns",
             Describe(step), Name(access));
      }
      accesses.push_back(access);
    };
    const auto add_views = [&](Access::Role role, const std::vector<View>& views) {
      for (size_t i = 0; i < views.size(); ++i) {
        if (!views[i]) continue;
        const Buffer& buffer = schedule_.buffers[views[i].buffer];
        const size_t begin = OffsetOf(views[i]);
        const Access access{role, i, views[i].buffer, begin, begin + views[i].byte_size()};
        if (buffer.kind == Buffer::Kind::kArena) {
          add(access, schedule_.arena_bytes);
        } else if (buffer.kind == Buffer::Kind::kResult) {
          add(access, result_offsets_[buffer.position] + schedule_.results[buffer.position].byte_size());
        } else if (role == Access::Role::kOutput) {
          add(access, 0);
        }
      }
    };
    add_views(Access::Role::kInput, step.inputs);
    add_views(Access::Role::kOutput, step.outputs);
    add({Access::Role::kScratch, 0, kNone, step.scratch_offset, step.scratch_offset + step.scratch_bytes()},
        schedule_.arena_bytes);
    return accesses;
  }

  std::span<Cell> CellsOf(size_t begin, size_t end) {
    const auto cell_at = [&](size_t offset) {
      return cells_.begin() + (std::ranges::lower_bound(borders_, offset) - borders_.begin());
    };
    return {cell_at(begin), cell_at(end)};
  }

  void Read(size_t time, const Access& access, Cell& cell) {
    if (cell.writer == kNone) {
      Fail(ErrorKind::kInternal, "self-check: {} reads its {} from bytes that no step has written",
           StepAt(time), Name(access));
    }
    if (cell.written->buffer != access.buffer) {
      Fail(ErrorKind::kInternal, "self-check: {} reads its {} from a stale slot, which holds the {} of {}",
           StepAt(time), Name(access), Name(*cell.written), StepAt(cell.writer));
    }
    AddConflict(cell.writer, time);
    cell.readers.push_back(time);
  }

  void Write(size_t time, const Access& access, Cell& cell) {
    if (cell.writer == time) FailForOverlap(time, access, *cell.written);
    if (!cell.readers.empty() && cell.readers.back() == time) {
      for (const Access& input : accesses_[time]) {
        if (input.role != Access::Role::kInput || input.end <= access.begin || access.end <= input.begin)
          continue;
        const bool in_place =
            access.role == Access::Role::kOutput && access.begin == input.begin && access.end == input.end;
        if (!in_place) FailForOverlap(time, access, input);
      }
    }
    if (cell.writer != kNone) AddConflict(cell.writer, time);
    for (const size_t reader : cell.readers) AddConflict(reader, time);
    cell.writer = time;
    cell.written = &access;
    cell.readers.clear();
  }

  [[noreturn]] void FailForOverlap(size_t time, const Access& a, const Access& b) const {
    Fail(ErrorKind::kInternal, "self-check: {} has its {} on top of its {}", StepAt(time), Name(a), Name(b));
  }

  void AddConflict(size_t first, size_t second) {
    std::vector<size_t>& later = conflicts_[first];
    if (first != second && (later.empty() || later.back() != second)) later.push_back(second);
  }

  const Schedule& schedule_;
  std::vector<size_t> result_offsets_;
  std::vector<std::vector<Access>> accesses_;
  std::vector<size_t> borders_;  // Where each cell begins.
  std::vector<Cell> cells_;
  std::vector<std::vector<size_t>>
      conflicts_;  // For each step, those that must wait for it, in rising order.
};

}  // namespace

void AuditSchedule(const Schedule& schedule, const Dependencies& dependencies) {
  Expect(dependencies.size() == schedule.steps.size(), "the edges are those of another schedule");
  for (size_t time = 0; time < dependencies.size(); ++time) {
    for (const size_t earlier : dependencies[time]) Expect(earlier < time, "a step waits for a later one");
  }
  Audit audit(schedule);
  audit.FollowBytes();
  audit.RequireOrder(dependencies);
}

}  // namespace tensorsan
