#pragma once

#include <utility>

#include "kernels/simd/attention-inl.h"
#include "kernels/simd/gemm-inl.h"
#include "kernels/simd/map-inl.h"
#include "kernels/simd/move-inl.h"
#include "kernels/simd/peak-inl.h"
#include "kernels/simd/reduce-inl.h"
#include "kernels/simd/round-inl.h"
#include "kernels/simd/window-inl.h"
#include "kernels/simd/winograd-inl.h"

namespace tensorsan::kernels::HWY_NAMESPACE {

extern const LayerLoops kLayerLoops;

template <int... kTile, int... kOpcode>
consteval Loops MakeLoops(std::integer_sequence<int, kTile...>, std::integer_sequence<int, kOpcode...>) {
  Loops loops = {
      .lanes = kLanes,
      .panel_width = kTileVectors * kLanes,
      .layers = &kLayerLoops,
      .gemm = {},
      .matrix_times_vector = MatrixTimesVector,
      .vector_times_matrix = VectorTimesMatrix,
      .map = {Map<static_cast<Opcode>(kOpcode)>...},
      .winograd2 = {TransformWeights<2>, TransformInput<2>, TransformOutput<2>},
      .winograd4 = {TransformWeights<4>, TransformInput<4>, TransformOutput<4>},
      .depthwise = SlideWindow<WindowOp::kWeightedSum>,
      .max_pool = SlideWindow<WindowOp::kMax>,
      .average_pool = SlideWindow<WindowOp::kAverage>,
      .reduce_rows = ReduceRows,
      .reduce_columns = ReduceColumns,
      .softmax_rows = SoftmaxRows,
      .softmax_columns = SoftmaxColumns,
      .weigh_scores = WeighScores,
      .rotate_halves = RotateHalves,
      .normalize = Normalize,
      .has_magnitude_above = HasMagnitudeAbove,
      .round = RoundToNarrow,
      .copy_rows = CopyRows,
      .transpose = Transpose,
      .multiply_add = MultiplyAdd,
  };
  ((loops.gemm[kTile % kTileRows][kTile / kTileRows] =
        GemmF32Tile<kTile % kTileRows + 1, kTile / kTileRows + 1>),
   ...);
  return loops;
}

inline constexpr Loops kLoops = MakeLoops(std::make_integer_sequence<int, kTileRows * kTileVectors>(),
                                          std::make_integer_sequence<int, kOpcodeCount>());

}  // namespace tensorsan::kernels::HWY_NAMESPACE
