#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kernels/loops.h"
#include "kernels/matmul.h"
#include "kernels/tasks.h"

// A packed matrix [k, n] is a series of panels [k, panel_width]. The last is only as many vectors wide as it
// needs, and its spare lanes repeat the last column: zeros there would turn an infinity in A into a NaN.
namespace tensorsan::kernels {

class PackedWeights {
 public:
  enum class Form {
    kPanels,
    kDepthwise,
    kWinograd2,
    kWinograd4,
    kToomCook,
    kChannelTiles,
    kFilters,
    kHalfPanels
  };

  // `for_one_run` keeps them out of the memory that lasting weights share.
  PackedWeights(const Loops& loops, Form form, int64_t floats, bool for_one_run = false);

  Form form() const { return form_; }
  float* data() { return reinterpret_cast<float*>(bytes_.get()); }

  // Fails if the weights were packed for other loops or sizes.
  const float* DataFor(const Loops& loops, int64_t floats) const;

 private:
  const Loops* loops_;
  Form form_;
  int64_t floats_;
  std::shared_ptr<std::byte> bytes_;
};

// A float32 matrix [k, n] that need not be aligned.
struct StridedMatrix {
  const std::byte* data = nullptr;
  int64_t k_stride = 0;
  int64_t n_stride = 0;

  StridedMatrix From(int64_t k, int64_t n) const {
    return {data + (k * k_stride + n * n_stride) * static_cast<int64_t>(sizeof(float)), k_stride, n_stride};
  }
};

inline StridedMatrix DenseMatrix(const void* data, int64_t k, int64_t n, bool transposed) {
  return {static_cast<const std::byte*>(data), transposed ? 1 : n, transposed ? k : 1};
}

inline int64_t PackedSize(const Loops& loops, int64_t k, int64_t n) { return k * RoundUp(n, loops.lanes); }

// Packs the first `k` rows and `columns` columns of `source`, at most a panel's width.
void PackPanel(const Loops& loops, const StridedMatrix& source, int64_t k, int64_t columns, float* panel);

// Calls `pack(matrix, columns)` on the workers for each panel of several matrices [k, n].
void ForEachPanel(const Loops& loops, Workers& workers, int64_t matrices, int64_t k, int64_t n,
                  FunctionRef<void(int64_t, Range)> pack);

}  // namespace tensorsan::kernels
