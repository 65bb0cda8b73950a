#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/loops.h"
#include "kernels/resize.h"
#include "kernels/tasks.h"

// The inner loops of convolutions, recurrent layers and resizing. Like those of loops.h, they are compiled
// once per instruction set. Sizes and strides count elements.
namespace tensorsan::kernels {

// Memory to bring into L2 while a loop has other work.
struct Prefetch {
  const float* data = nullptr;
  int64_t count = 0;
};

// Evenly spaced pixels whose windows have the same taps, times a matrix of weights [depth, columns]. Each tap
// is `length` contiguous values.
struct Strip {
  const float* input = nullptr;  // The first tap of the first pixel.
  int64_t pixels = 0;
  int64_t pixel_step = 0;
  int64_t tap_rows = 1;
  int64_t row_step = 0;
  int64_t tap_columns = 1;
  int64_t column_step = 0;
  int64_t length = 0;

  const float* weights = nullptr;
  int64_t depth = 0;
  int64_t first_weight = 0;  // Where the first tap starts along the depth.
  int64_t weight_row_step = 0;

  float* output = nullptr;
  int64_t output_step = 0;
  int64_t columns = 0;
  Finish finish;
  Prefetch prefetch;
};

// Neighbouring pixels of a convolution whose output channels each read a few adjacent input channels.
struct ChannelRun {
  const float* input;  // The start of the first line under the window.
  int64_t tap_rows;
  int64_t row_step;
  int64_t column_step;
  int64_t input_columns;
  int64_t first_column;  // Under the first tap of the first pixel. It may lie on the padding.
  int64_t pixels;

  // [vector][tap row][input of the group][tap column][lane], from the first tap row that is used. The last
  // vector ends at the last channel, and so may overlap the one before.
  const float* weights;
  int64_t weight_vector_step;
  Range vectors;

  int64_t input_channels;
  int64_t output_channels;
  int64_t group_inputs;
  int64_t group_outputs;
  float* output;
  int64_t output_step;
  Finish finish;
};

using ChannelLoop = void (*)(const ChannelRun&);

// F(4, 5) turns 8 inputs into 8 planes, and their products into 4 outputs.
inline constexpr int kToomOutputs = 4;
inline constexpr int kToomTaps = 5;
inline constexpr int kToomPlanes = 8;

// Consecutive tiles along one strand of evenly spaced pixels.
struct ToomTiles {
  int64_t first;   // The position on the strand at which the first tile starts.
  int64_t length;  // Positions outside [0, length) are padding.
  int64_t pixel_step;
  int64_t count;
  int64_t channels;
  float* planes;
  int64_t tile_step;
  int64_t plane_step;
  Range used_planes;  // The others have only zeros for weights.
};

// One step of some hidden units of one sequence. Gates are laid out as [vector of units][gate][lane].
struct CellStep {
  const float* from_input;
  const float* from_hidden;
  const float* input_bias;
  const float* hidden_bias;
  const float* hidden;
  float* next_hidden;
  float* memory;  // An LSTM's cell state, or the update gate of a GRU that takes two rounds.
  int64_t vectors;
};

struct LayerLoops {
  void (*panel_strip)(const Strip&);  // For packed weights.
  void (*dot_strip)(const Strip&);    // For weights [columns, depth]. It has no finish.

  // By stride - 1, and then for 3, 5 and 7 taps across. The portable target has none.
  std::array<std::array<ChannelLoop, 3>, 2> depthwise;
  std::array<ChannelLoop, 2> small_groups;  // For 3 taps across.

  // `taps` are null where they are zero, and `planes` where they are not wanted.
  void (*toom_weights)(const std::array<const float*, kToomTaps>& taps, int64_t count,
                       const std::array<float*, kToomPlanes>& planes);
  void (*toom_input)(const float* strand, const ToomTiles& tiles);
  void (*toom_output)(const ToomTiles& tiles, const Finish& finish, float* strand);

  void (*lstm)(const CellStep&);
  void (*gru)(const CellStep&);            // The reset gate scales the product.
  void (*gru_gates)(const CellStep&);      // It scales the state, which is left in `next_hidden`...
  void (*gru_candidate)(const CellStep&);  // ...for a second product.
  void (*rnn)(const CellStep&);

  // Computes `positions` of the filter's output. Each position of either side is `count` values.
  void (*resample)(const AxisFilter& filter, Range positions, const float* input, int64_t count,
                   float* output);
};

}  // namespace tensorsan::kernels
