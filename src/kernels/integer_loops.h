#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/kernel.h"

// The inner loops on 8-bit codes. A signed code is made unsigned by `flip`, which is 0x80 for it.
namespace tensorsan::kernels {

// One instruction multiplies this many neighbouring codes by a column's weights.
inline constexpr int64_t kQuad = 4;
inline constexpr int64_t kWidestIntegerPanel = 64;

enum class Dot : uint8_t {
  kVnni,
  kPairs,   // Adds pairs of products in 16 bits, so it needs weights that cannot saturate those.
  kHalves,  // Where they can, the same instruction twice: on a code's top bit, and on the others.
};

// What turns a panel's sums into floats: (sum + offset - zero * row_sum) * scale + bias.
struct PanelTerms {
  alignas(64) std::array<int32_t, kWidestIntegerPanel> offsets;
  std::array<int32_t, kWidestIntegerPanel> zeros;
  std::array<float, kWidestIntegerPanel> scales;
  std::array<float, kWidestIntegerPanel> biases;
};

struct Encoding {
  float scale;
  float reciprocal;
  int32_t zero;
  float lowest;  // The values of the first and the last code.
  float highest;
  float alarm_below;
  float alarm_above;
};

// Where results go as codes, straight from the registers.
struct CodeTarget {
  const Encoding* encoding = nullptr;
  uint8_t* codes = nullptr;
  int64_t stride = 0;
  bool* alarm = nullptr;  // Set if a value lies beyond one.
};

// A few rows of unsigned codes times a panel [quads][columns][kQuad] of signed weights.
struct IntegerTile {
  const uint8_t* a;
  int64_t a_stride;
  const int8_t* b;
  int64_t quads;
  const uint16_t* order;  // For kHalves: how many quads cannot saturate, those quads, and the others.
  const PanelTerms* terms;
  const int32_t* row_sums;  // Null if the weights' zero points are zero.
  bool gives_sums;          // `c` gets the bits of int32s.
  float* c;                 // Whole vectors.
  int64_t c_stride;
  const std::byte* prefetch;
  int64_t prefetch_step;  // In bytes, for each quad.
  CodeTarget target;      // If it has codes, it takes the place of `c`.
  int64_t last_columns;   // How many lanes of the last vector it takes.
};

// Some pixels of a depthwise convolution, over one panel of channels.
struct DepthwiseTile {
  const uint8_t* const* taps;  // [pixels][tap_count]
  int64_t tap_count;
  int64_t pixels;
  int64_t first_channel;
  int64_t channels;
  int32_t flip;
  const int32_t* weights;  // [tap_count][panel_width], less their zero points.
  const PanelTerms* terms;
  bool gives_sums;
  float* c;  // [pixels][panel_width]
};

// Whole lines of a depthwise convolution of 3 x 3 neighbouring taps, over one vector of channels.
struct DepthwiseLines {
  const uint8_t* image;  // At these channels, as are `weights` and `target`.
  int64_t channels;      // Of a whole pixel.
  int64_t height;
  int64_t width;
  int64_t top;  // Of the first window, which may start in the padding.
  int64_t left;
  int64_t line_stride;
  int64_t lines;
  int64_t pixels;          // In each line.
  const uint8_t* padding;  // A vector of the data's zero point.
  const int8_t* weights;   // [9][channels]
  const PanelTerms* terms;
  int64_t column;  // Of `terms`.
  CodeTarget target;
};

struct Block {
  int64_t rows;
  int64_t columns;
  int64_t float_stride;
  int64_t code_stride;
};

// The end of a residual block: a product, rounded to its own codes, plus other codes.
struct CodeSum {
  Encoding product;
  float addend_scale;
  int32_t addend_zero;
  int32_t addend_flip;
  Encoding result;
};

struct Extremes {
  float least;
  float most;
  bool has_nan;
};

struct IntegerLoops {
  int64_t lanes;
  int64_t panel_width;
  std::array<int64_t, 3> tile_rows;  // The tallest first. The last is one.

  // By Dot, by position in `tile_rows`, and by vectors - 1.
  std::array<std::array<std::array<void (*)(const IntegerTile&), 4>, 3>, 3> tiles;
  void (*depthwise)(const DepthwiseTile&);
  std::array<std::array<void (*)(const DepthwiseLines&), 2>, 2>
      depthwise_lines;  // By signedness, and stride - 1.
  void (*flip_codes)(const uint8_t* codes, int64_t count, int32_t flip, uint8_t* flipped);
  int32_t (*sum_codes)(const uint8_t* codes, int64_t count);

  // These say whether a value lies beyond an alarm. The first divides; the others multiply by the reciprocal,
  // which may round a tie the other way.
  bool (*encode)(const Encoding&, const Block&, const float* x, uint8_t* codes);
  bool (*encode_quickly)(const Encoding&, const Block&, const float* x, uint8_t* codes);
  bool (*round_to_codes)(const Encoding&, const Block&, float* x);
  bool (*encode_sum)(const CodeSum&, const Block&, const float* x, const uint8_t* addend, uint8_t* codes);

  void (*decode)(float scale, int32_t zero, int32_t flip, const Block&, const uint8_t* codes, float* x);
  Extremes (*extremes)(const float* x, int64_t count);  // Zero counts too.

  // `highest` = the larger of it and `codes`.
  void (*raise_codes)(const uint8_t* codes, int64_t count, int32_t flip, uint8_t* highest);
};

// Fails unless `isa` is one of AvailableIsas().
const IntegerLoops& IntegerLoopsFor(Isa isa);
bool HasVnni(Isa isa);

extern const IntegerLoops kPortableIntegerLoops;
extern const IntegerLoops kAvx2IntegerLoops;
extern const IntegerLoops kAvx512IntegerLoops;
extern const IntegerLoops kNeonIntegerLoops;

}  // namespace tensorsan::kernels
