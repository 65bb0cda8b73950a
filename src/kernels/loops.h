#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"
#include "kernels/reduce.h"
#include "kernels/rounding.h"

// The inner loops: all that is compiled once per instruction set. Sizes and strides count elements.
namespace tensorsan::kernels {

inline constexpr int kTileRows = 6;
inline constexpr int kMaxTileVectors = 4;
inline constexpr int kOpcodeCount = static_cast<int>(Opcode::kPRelu) + 1;
inline constexpr int kCacheLine = 64;

constexpr bool IsBinary(Opcode opcode) { return opcode >= Opcode::kAdd; }

// The start of an epilogue, applied to sums that are still in registers. Each part is optional.
struct Finish {
  const float* bias = nullptr;      // One per column.
  const float* residual = nullptr;  // Laid out like the output.
  bool clamp = false;
  bool hard_swish = false;  // In place of a clamp.
  bool affine = false;
  float low = 0;
  float high = 0;
  float scale = 1;
  float shift = -0.0f;  // Adding this changes nothing, not even the sign of a zero.

  // The same, for the part of the output that starts `offset` elements on, in `column`.
  Finish At(int64_t offset, int64_t column) const {
    return {bias ? bias + column : nullptr,
            residual ? residual + offset : nullptr,
            clamp,
            hard_swish,
            affine,
            low,
            high,
            scale,
            shift};
  }
};

// A few rows of A times one packed panel of B. A row is a series of segments, each contiguous in memory.
struct GemmTile {
  const float* const* a;  // [segments][kTileRows]
  int64_t segments;
  int64_t length;
  const float* b;
  float* c;
  int64_t c_stride;
  int64_t columns;
  bool accumulate;
  Finish finish;
  const std::byte* prefetch;
  int64_t prefetch_step;  // In bytes, for each step along k.
  bool tall;              // A and C are too large to stay in L2.
};

struct MapOperand {
  const float* data = nullptr;
  int64_t row_stride = 0;
  bool splat = false;  // One value serves a whole row.
};

// One instruction over one tile.
struct MapTile {
  std::array<MapOperand, 2> operands;
  float* output;
  int64_t output_stride;
  int64_t rows;
  int64_t columns;
  float alpha;
  float beta;
};

// Neighbouring output pixels whose windows have the same taps inside the image.
struct WindowRun {
  const float* input;  // The first such tap of the first pixel.
  int64_t tap_rows;
  int64_t tap_columns;
  int64_t row_step;
  int64_t column_step;
  int64_t pixel_step;
  int64_t pixels;
  int64_t channels;
  float* output;
  const float* weights;  // [row][column][channel], from the first such tap.
  int64_t weight_row_step;
  Finish finish;
  float divisor;
};

// The part of an output patch that lies inside the image.
struct WinogradPatch {
  float* output;
  int64_t row_stride;
  int64_t pixel_stride;
  int64_t rows;
  int64_t columns;
  int64_t channels;
  Finish finish;
};

// Planes hold whole vectors.
struct WinogradLoops {
  // `taps` are [input][tap][width], and each plane is [input][width].
  void (*weights)(const float* taps, int64_t inputs, int64_t width, float* planes, int64_t plane_stride);
  void (*input)(const float* const* pixels, int64_t channels, float* planes, int64_t plane_stride);
  void (*output)(const float* planes, int64_t plane_stride, const WinogradPatch& patch);
};

struct MatrixView {
  const float* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

struct NormRow {
  const float* x;
  const float* scale;
  const float* bias;
  float* y;
};

// Some rows' scores for one block of keys, and their softmax so far. Rows are padded to whole vectors.
struct ScoreBlock {
  float* scores;  // They become weights, which `sums` will divide.
  int64_t stride;
  int64_t rows;
  int64_t columns;
  float scale;
  const float* mask;
  int64_t mask_stride;
  float* peaks;
  float* sums;
  float* corrections;  // What each row's earlier weights must be multiplied by.
};

struct RotaryRow {
  const float* x;
  const float* cos;
  const float* sin;
  float* y;
  int64_t half;
  int64_t second_table_offset;  // Zero if the two values of a pair share an entry.
};

struct RoundedSpan {
  float peak;
  bool overflowed;
};

struct LayerLoops;

struct Loops {
  int64_t lanes;
  int64_t panel_width;
  const LayerLoops* layers;

  // By rows - 1 and vectors - 1.
  std::array<std::array<void (*)(const GemmTile&), kMaxTileVectors>, kTileRows> gemm;
  void (*matrix_times_vector)(const MatrixView& matrix, const float* x, float* y);
  void (*vector_times_matrix)(const MatrixView& matrix, const float* x, float* y);

  std::array<void (*)(const MapTile&), kOpcodeCount> map;

  WinogradLoops winograd2;
  WinogradLoops winograd4;

  void (*depthwise)(const WindowRun&);
  void (*max_pool)(const WindowRun&);
  void (*average_pool)(const WindowRun&);

  // Those named for rows work along each row, and those named for columns down each column.
  void (*reduce_rows)(const MatrixView& x, Reduction reduction, float* y);
  void (*reduce_columns)(const MatrixView& x, Reduction reduction, float* y);
  void (*softmax_rows)(const MatrixView& x, bool logarithm, float* y);
  void (*softmax_columns)(const MatrixView& x, bool logarithm, float* y);
  void (*weigh_scores)(const ScoreBlock&);
  void (*rotate_halves)(const RotaryRow&);
  void (*normalize)(const NormShape& shape, const NormRow& row);
  bool (*has_magnitude_above)(const std::byte* values, int64_t count, float bound);  // NaN is above all.
  RoundedSpan (*round)(const NarrowFormat& format, const float* x, int64_t count, float* y);

  // These move elements of four bytes, which need not be aligned. The source is [rows, columns].
  using Move = void (*)(const std::byte* from, int64_t from_stride, int64_t rows, int64_t columns,
                        std::byte* to, int64_t to_stride);
  Move copy_rows;
  Move transpose;

  // Keeps the multiply-add units full, and returns the count of operations. Overwrites `value`, which is
  // tiny.
  int64_t (*multiply_add)(int64_t rounds, float* value);
};

// Fails unless `isa` is one of AvailableIsas().
const Loops& LoopsFor(Isa isa);

extern const Loops kPortableLoops;
extern const Loops kAvx2Loops;
extern const Loops kAvx512Loops;
extern const Loops kNeonLoops;

}  // namespace tensorsan::kernels
