#pragma once

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/integer.h"
#include "kernels/integer_loops.h"

namespace tensorsan::kernels {

// Where the parts of packed 8-bit weights lie. All weights are stored signed: unsigned ones less 128.
//
// First come a line that says whether a pair can saturate, and each column's sum. Then each group has its
// panels, [quads][columns][kQuad], with the taps outside the input channels. The last panel is as many
// vectors wide as it needs, and spare places hold zeros. Depthwise weights are [taps][channels] instead.
// If a pair can saturate, each panel's IntegerTile::order comes last.
struct IntegerLayout {
  IntegerLayout(const IntegerLoops& loops, const ConvShape& conv)
      : is_depthwise(conv.groups > 1 && conv.groups == conv.input_channels &&
                     conv.groups == conv.output_channels),
        groups(is_depthwise ? 1 : conv.groups),
        taps(conv.window.height.kernel * conv.window.width.kernel),
        inputs(conv.input_channels / conv.groups),
        depth(taps * inputs),
        padded_depth(is_depthwise ? depth : RoundUp(depth, kQuad)),
        columns(conv.output_channels / groups),
        padded_columns(RoundUp(columns, loops.lanes)),
        panels(CeilDivide(columns, loops.panel_width)) {}

  static constexpr int64_t kSumsOffset = 64;
  int64_t WeightsOffset() const {
    return kSumsOffset + RoundUp(groups * columns * int64_t{sizeof(int32_t)}, 64);
  }
  int64_t PanelOffset(int64_t group, int64_t column) const {
    return WeightsOffset() + (group * padded_columns + column) * padded_depth;
  }
  int64_t OrderOffset(int64_t group, int64_t panel) const {
    return PanelOffset(groups, 0) +
           (group * panels + panel) * (1 + padded_depth / kQuad) * int64_t{sizeof(uint16_t)};
  }
  int64_t floats() const { return CeilDivide(OrderOffset(groups, 0), sizeof(float)); }

  bool is_depthwise;
  int64_t groups;
  int64_t taps;
  int64_t inputs;  // These are of one group.
  int64_t depth;
  int64_t padded_depth;
  int64_t columns;
  int64_t padded_columns;
  int64_t panels;
};

}  // namespace tensorsan::kernels
