#include "runtime/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

class GapList {
 public:
  size_t end() const { return end_; }

  size_t Take(size_t bytes) {
    if (const auto best = by_size_.lower_bound({bytes, 0}); best != by_size_.end()) {
      const auto [size, offset] = *best;
      Remove(offset);
      if (size > bytes) Add(offset + bytes, size - bytes);
      return offset;
    }
    const size_t offset = AbsorbGapBefore(end_);
    end_ = CheckedAdd(offset, bytes);
    return offset;
  }

  void Give(size_t offset, size_t bytes) {
    size_t end = offset + bytes;
    if (by_offset_.contains(end)) end += Remove(end);
    offset = AbsorbGapBefore(offset);
    Add(offset, end - offset);
  }

 private:
  // Removes the gap that ends at `offset`, if there is one, and returns where it began.
  size_t AbsorbGapBefore(size_t offset) {
    const auto next = by_offset_.lower_bound(offset);
    if (next == by_offset_.begin()) return offset;
    const auto [begin, size] = *std::prev(next);
    return begin + size == offset ? offset - Remove(begin) : offset;
  }

  void Add(size_t offset, size_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  size_t Remove(size_t offset) {
    const size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

size_t PaddedBytes(const Lifetime& block) {
  return CheckedMultiply(CeilDivide(std::max<size_t>(block.bytes, 1), kAlignment), kAlignment);
}

}  // namespace

ArenaLayout PlanArena(const std::vector<Lifetime>& blocks) {
  std::vector<size_t> births(blocks.size());
  std::iota(births.begin(), births.end(), 0);
  std::vector<size_t> deaths = births;
  std::ranges::stable_sort(births, {}, [&](size_t block) { return blocks[block].first_step; });
  std::ranges::stable_sort(deaths, {}, [&](size_t block) { return blocks[block].last_step; });

  ArenaLayout layout{.offsets = std::vector<size_t>(blocks.size())};
  GapList gaps;
  auto dying = deaths.begin();
  for (const size_t block : births) {
    for (; blocks[*dying].last_step < blocks[block].first_step; ++dying) {
      gaps.Give(layout.offsets[*dying], PaddedBytes(blocks[*dying]));
    }
    layout.offsets[block] = gaps.Take(PaddedBytes(blocks[block]));
  }
  layout.bytes = gaps.end();
  return layout;
}

}  // namespace tensorsan
