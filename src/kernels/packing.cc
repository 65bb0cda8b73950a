#include "kernels/packing.h"

#include <algorithm>
#include <cstring>

#include "base/memory.h"
#include "base/slab.h"

namespace tensorsan::kernels {

PackedWeights::PackedWeights(const Loops& loops, Form form, int64_t floats, bool for_one_run)
    : loops_(&loops),
      form_(form),
      floats_(floats),
      bytes_((for_one_run ? AllocateBytes : AllocateLasting)(CheckedMultiply(floats, sizeof(float)))) {}

const float* PackedWeights::DataFor(const Loops& loops, int64_t floats) const {
  Expect(&loops == loops_ && floats == floats_, "weights were packed for another kernel");
  return reinterpret_cast<const float*>(bytes_.get());
}

void PackPanel(const Loops& loops, const StridedMatrix& source, int64_t k, int64_t columns, float* panel) {
  const int64_t width = RoundUp(columns, loops.lanes);
  auto* const bytes = reinterpret_cast<std::byte*>(panel);
  if (source.n_stride == 1) {
    loops.copy_rows(source.data, source.k_stride, k, columns, bytes, width);
  } else if (source.k_stride == 1) {
    loops.transpose(source.data, source.n_stride, columns, k, bytes, width);
  } else {
    for (int64_t row = 0; row < k; ++row) {
      for (int64_t c = 0; c < columns; ++c) {
        std::memcpy(panel + row * width + c, source.From(row, c).data, sizeof(float));
      }
    }
  }
  if (width == columns) return;
  for (float* row = panel; row < panel + k * width; row += width) {
    std::fill(row + columns, row + width, row[columns - 1]);
  }
}

void ForEachPanel(const Loops& loops, Workers& workers, int64_t matrices, int64_t k, int64_t n,
                  FunctionRef<void(int64_t, Range)> pack) {
  if (k == 0) return;
  const int64_t width = loops.panel_width;
  const int64_t panels = CeilDivide(n, width);
  ForRanges(workers, matrices * panels, static_cast<double>(k * width), [&](Range range, std::byte*) {
    for (int64_t i = range.begin; i < range.end; ++i) {
      const int64_t column = i % panels * width;
      pack(i / panels, {column, std::min(column + width, n)});
    }
  });
}

}  // namespace tensorsan::kernels
