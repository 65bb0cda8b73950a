#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/slicing.h"
#include "tensor/shape.h"

namespace tensorsan {

// Where a tensor's elements lie in a buffer, in their row-major order, as nested runs of even steps. It knows
// no shape, so a reshape leaves it as it is. All numbers count elements, and no tensor is empty.
class Layout {
 public:
  struct Run {
    int64_t extent;
    int64_t stride;
    bool operator==(const Run&) const = default;
  };
  using Runs = std::vector<Run>;  // The outermost first.

  static Layout Dense(int64_t count) { return {0, {{count, 1}}}; }
  static Layout Strided(const Shape& shape, const std::vector<int64_t>& strides, int64_t offset = 0);

  bool operator==(const Layout&) const = default;

  int64_t offset() const { return offset_; }
  const Runs& runs() const { return runs_; }
  bool is_dense() const { return runs_.empty() || (runs_.size() == 1 && runs_[0].stride == 1); }

  // The positions of the first element in memory, and of the one after the last.
  int64_t begin() const;
  int64_t end() const;

  // These give nothing where an axis of `shape` would end in the middle of a run.
  std::optional<std::vector<Runs>> RunsByAxis(const Shape& shape) const;
  std::optional<Layout> Transposed(const Shape& shape, const std::vector<int64_t>& order) const;
  std::optional<Layout> Expanded(const Shape& shape, const Shape& target) const;

  // These also need the axes that they address to be one run each. An axis of size 1 has stride 0.
  std::optional<Layout> Sliced(const Shape& shape, const std::vector<SliceAxis>& slices) const;
  std::optional<std::vector<int64_t>> StridesFor(const Shape& shape) const;

 private:
  Layout(int64_t offset, const Runs& runs);

  int64_t offset_;
  Runs runs_;  // None has extent 1, and no two neighbours could be one.
};

}  // namespace tensorsan
