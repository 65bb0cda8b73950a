#include "runtime/dependencies.h"

#include <algorithm>
#include <map>
#include <optional>

namespace tensorsan {
namespace {

// Who has used each stretch of some memory since it was last written. A write joins the stretches that it
// covers, so the cost follows the number of accesses.
class History {
 public:
  void Read(size_t time, size_t begin, size_t bytes, std::vector<size_t>& earlier) {
    if (bytes == 0) return;
    const auto end = CutAt(begin + bytes);
    for (auto stretch = CutAt(begin); stretch != end; ++stretch) {
      if (stretch->second.writer) earlier.push_back(*stretch->second.writer);
      stretch->second.readers.push_back(time);
    }
  }

  void Write(size_t time, size_t begin, size_t bytes, std::vector<size_t>& earlier) {
    if (bytes == 0) return;
    const auto first = CutAt(begin);
    const auto end = CutAt(begin + bytes);
    for (auto stretch = first; stretch != end; ++stretch) {
      const auto& [writer, readers] = stretch->second;
      if (writer && readers.empty()) earlier.push_back(*writer);  // Otherwise they are behind it already.
      earlier.insert(earlier.end(), readers.begin(), readers.end());
    }
    first->second = {time};
    stretches_.erase(std::next(first), end);
  }

 private:
  struct Users {
    std::optional<size_t> writer;
    std::vector<size_t> readers;
  };
  using Stretches = std::map<size_t, Users>;  // Each lasts until the next begins.

  Stretches::iterator CutAt(size_t offset) {
    const auto next = stretches_.upper_bound(offset);
    return stretches_.try_emplace(next, offset, std::prev(next)->second);
  }

  Stretches stretches_ = {{0, {}}};
};

}  // namespace

Dependencies FindDependencies(const Schedule& schedule) {
  History arena;
  std::vector<History> results(schedule.results.size());
  Dependencies dependencies(schedule.steps.size());
  for (size_t time = 0; time < schedule.steps.size(); ++time) {
    const Step& step = schedule.steps[time];
    std::vector<size_t>& earlier = dependencies[time];
    const auto follow = [&](const std::vector<View>& views, auto access) {
      for (const View& view : views) {
        if (!view) continue;
        const Buffer& buffer = schedule.buffers[view.buffer];
        if (buffer.kind == Buffer::Kind::kArena) {
          (arena.*access)(time, buffer.position + view.offset, view.byte_size(), earlier);
        } else if (buffer.kind == Buffer::Kind::kResult) {
          (results[buffer.position].*access)(time, view.offset, view.byte_size(), earlier);
        }
      }
    };
    follow(step.inputs, &History::Read);
    follow(step.outputs, &History::Write);
    arena.Write(time, step.scratch_offset, step.scratch_bytes(), earlier);
    std::erase(earlier, time);
    std::ranges::sort(earlier);
    earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
  }
  return dependencies;
}

}  // namespace tensorsan
