#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/loops.h"
#include "kernels/packing.h"
#include "kernels/program.h"
#include "kernels/tasks.h"

// The blocked product behind matmul and convolution. A block of packed B stays in L2 and streams past a few
// rows of A, which are read in place and stay in L1. Meanwhile the next block of B is prefetched.
namespace tensorsan::kernels {

inline constexpr int64_t kMaxBlockDepth = 576;
inline constexpr int64_t kMaxBlockSegments = 64;

// What Multiply uses of a worker's scratch, from its start. With hundreds of rows and a B that is not packed,
// it may use all of it.
inline constexpr size_t kGemmScratchBytes = size_t{256} << 10;

struct NarrowLoops;

// A row of A is `segments` pieces of `length` values each, such as the taps of a window.
struct GemmShape {
  int64_t m = 0;
  int64_t n = 0;
  int64_t segments = 1;
  int64_t length = 0;

  int64_t k() const { return segments * length; }
};

// A stretch of k: some whole segments, or a part of one.
struct DepthBlock {
  Range segments;
  Range part;
};

// Sets pointers[s * kTileRows + r] to the block's part of its segment s, in row r of `rows`. Values that lie
// nowhere in that form may be put in `patch`, which has room for all.
using LocateRows =
    FunctionRef<void(Range rows, const DepthBlock& block, const float** pointers, float* patch)>;

// Locates the rows of a plain matrix.
struct DenseRows {
  const float* data;
  int64_t stride;

  void operator()(Range rows, const DepthBlock& block, const float** pointers, float* /*patch*/) const {
    for (int64_t r = rows.begin; r < rows.end; ++r) *pointers++ = data + r * stride + block.part.begin;
  }
};

struct GemmOperands {
  LocateRows a;
  const float* packed_b = nullptr;
  StridedMatrix b;                // Without packed_b, this is packed block by block.
  const float* next_b = nullptr;  // The packed block that this worker will probably need next.

  // With these, the two pointers above lead to 16-bit floats. A block of them is widened into the scratch,
  // or, for one or two rows of one segment, in registers.
  const NarrowLoops* narrow = nullptr;

  float* c = nullptr;
  int64_t c_stride = 0;
  bool accumulate = false;  // The product is added to C.

  // With a program, C is the part of the call's output that starts at this row and column.
  const Program* program = nullptr;
  const Call* call = nullptr;
  int64_t first_row = 0;
  int64_t first_column = 0;

  Finish finish;  // Without a program.
};

// A part of one product in a batch. Its rows are counted in tiles.
struct GemmTask {
  int64_t product = 0;
  Range tiles;
  Range columns;
};

inline GemmTask WholeProduct(const GemmShape& shape) {
  return {0, {0, CeilDivide(shape.m, kTileRows)}, {0, shape.n}};
}

void Multiply(const Loops& loops, const GemmShape& shape, const GemmOperands& operands, const GemmTask& task,
              std::byte* scratch);

// Splits a batch of products into tasks and calls `run(task, next, scratch)` on the workers. `next` is the
// task that probably follows on the same worker, or `task` itself at the end.
void ForEachGemmTask(const Loops& loops, Workers& workers, int64_t products, const GemmShape& shape,
                     FunctionRef<void(const GemmTask&, const GemmTask&, std::byte*)> run);

}  // namespace tensorsan::kernels
