// Output pixels whose positions differ by whole strides are reached by the same taps. Each such phase is an
// ordinary convolution of stride one, with a part of the weights, that walks the input backwards.
#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/conv_methods.h"

namespace tensorsan::kernels {
namespace {

// The taps first, first + period, ... of one axis.
struct Phase {
  int64_t first = 0;
  int64_t count = 0;
  int64_t taps_before = 0;  // In the phases with a lower `first`.
};

int64_t Period(const WindowAxis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }
int64_t PhaseCount(const WindowAxis& axis) { return std::min(Period(axis), axis.kernel); }

Phase PhaseAt(const WindowAxis& axis, int64_t first) {
  const Range taps = Share(axis.kernel, Period(axis), first);
  return {first, taps.size(), taps.begin};
}

// It has no taps if nothing reaches `position`.
Phase PhaseOf(const WindowAxis& axis, int64_t position) {
  for (int64_t first = 0; first < PhaseCount(axis); ++first) {
    if ((position + axis.pad_before - first * axis.dilation) % axis.stride == 0) return PhaseAt(axis, first);
  }
  return {};
}

// The ordinary window that gives `count` outputs, a stride apart from `position` on.
WindowAxis PhaseWindow(const WindowAxis& axis, const Phase& phase, int64_t position, int64_t count) {
  return {.input = axis.input,
          .output = count,
          .kernel = phase.count,
          .dilation = -axis.dilation / std::gcd(axis.stride, axis.dilation),
          .pad_before = -(position + axis.pad_before - phase.first * axis.dilation) / axis.stride};
}

// The weights are packed as [group][vertical phase][horizontal phase], one matrix each.
struct Packing {
  Packing(const Loops& loops, const ConvShape& shape)
      : inputs(shape.input_channels / shape.groups),
        outputs(shape.output_channels / shape.groups),
        tap_size(PackedSize(loops, inputs, outputs)),
        group_size(TapCount(shape.window) * tap_size),
        kernel_width(shape.window.width.kernel) {}

  int64_t Offset(int64_t group, const Phase& y, const Phase& x) const {
    return group * group_size + (y.taps_before * kernel_width + y.count * x.taps_before) * tap_size;
  }

  int64_t inputs;
  int64_t outputs;
  int64_t tap_size;
  int64_t group_size;
  int64_t kernel_width;
};

class TransposedConv final : public Kernel {
 public:
  TransposedConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                 const Epilogue& epilogue)
      : loops_(loops),
        shape_(shape),
        packing_(loops, shape),
        weights_(std::move(weights)),
        packed_(weights_->DataFor(loops, shape.groups * packing_.group_size)),
        program_(loops, epilogue, OutputShape(shape), {.first_input = 1}) {}

  std::string_view name() const override { return "conv-transposed"; }

  void Run(const Call& call) const override {
    if (program_.rows() == 0) return;
    constexpr int64_t kPixelsPerPhase = 16 * kTileRows;
    const auto& [batch, height, width] = shape_.window;
    const int64_t piece = std::min(width.stride, width.output) * kPixelsPerPhase;
    const int64_t pieces = CeilDivide(width.output, piece);
    const double cycles =
        static_cast<double>(std::min(piece, width.output)) *
        (static_cast<double>(shape_.groups * packing_.group_size) / height.stride / width.stride +
         shape_.output_channels) /
        static_cast<double>(loops_.lanes);
    ForRanges(call.workers, batch * height.output * pieces, cycles, [&](Range range, std::byte* scratch) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        const int64_t x = i % pieces * piece;
        ComputePixels(call, i / pieces, {x, std::min(x + piece, shape_.window.width.output)}, scratch);
      }
    });
  }

 private:
  void ComputePixels(const Call& call, int64_t line, Range pixels, std::byte* scratch) const {
    const auto& [batch, height, width] = shape_.window;
    const int64_t channels = shape_.output_channels;
    const int64_t y = line % height.output;
    const float* image =
        FloatInput(call, 0) + line / height.output * height.input * width.input * shape_.input_channels;
    const int64_t first_row = line * width.output;
    const Phase vertical = PhaseOf(height, y);
    for (int64_t x = pixels.begin; x < pixels.begin + std::min(width.stride, pixels.size()); ++x) {
      const Phase horizontal = PhaseOf(width, x);
      const Window window = {1, PhaseWindow(height, vertical, y, 1),
                             PhaseWindow(width, horizontal, x, CeilDivide(pixels.end - x, width.stride))};
      for (int64_t group = 0; group < shape_.groups; ++group) {
        const WindowRows rows(window, image + group * packing_.inputs, packing_.inputs,
                              shape_.input_channels);
        const GemmShape gemm = rows.ShapeFor(packing_.outputs);
        Multiply(loops_, gemm,
                 {.a = rows,
                  .packed_b = packed_ + packing_.Offset(group, vertical, horizontal),
                  .c = FloatOutput(call) + (first_row + x) * channels + group * packing_.outputs,
                  .c_stride = std::min(width.stride, width.output) * channels},
                 WholeProduct(gemm), scratch);
      }
    }
    program_.Apply(call, {first_row + pixels.begin, first_row + pixels.end}, {0, channels}, scratch);
  }

  const Loops& loops_;
  ConvShape shape_;
  Packing packing_;
  PackedWeightsPtr weights_;
  const float* packed_;
  Program program_;
};

// `source` is [tap, column] for the first input channel. The next is `input_stride` further on.
void PackPhase(const Loops& loops, const Window& window, const Phase& y, const Phase& x,
               const StridedMatrix& source, int64_t input_stride, int64_t inputs, int64_t columns,
               float* panel) {
  for (int64_t row = y.first; row < window.height.kernel; row += Period(window.height)) {
    for (int64_t tap = x.first; tap < window.width.kernel; tap += Period(window.width)) {
      PackPanel(loops, {source.From(row * window.width.kernel + tap, 0).data, input_stride, source.n_stride},
                inputs, columns, panel);
      panel += PackedSize(loops, inputs, columns);
    }
  }
}

}  // namespace

// ONNX has [input][output of the group][tap].
PackedWeightsPtr PackTransposedConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                    Workers& workers) {
  const Packing packing(loops, shape);
  const Window& window = shape.window;
  const int64_t taps = TapCount(window);
  auto packed =
      std::make_shared<PackedWeights>(loops, PackedWeights::Form::kPanels, shape.groups * packing.group_size);
  const StridedMatrix all = {static_cast<const std::byte*>(weights), 1, taps};
  const auto pack = [&](int64_t group, Range columns) {
    const StridedMatrix source = all.From(0, group * packing.inputs * packing.outputs + columns.begin);
    for (int64_t i = 0; i < PhaseCount(window.height) * PhaseCount(window.width); ++i) {
      const Phase y = PhaseAt(window.height, i / PhaseCount(window.width));
      const Phase x = PhaseAt(window.width, i % PhaseCount(window.width));
      const int64_t k = y.count * x.count * packing.inputs;
      PackPhase(loops, window, y, x, source, packing.outputs * taps, packing.inputs, columns.size(),
                packed->data() + packing.Offset(group, y, x) + columns.begin * k);
    }
  };
  ForEachPanel(loops, workers, shape.groups, taps * packing.inputs, packing.outputs, pack);
  return packed;
}

KernelPtr MakeTransposedConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                             const Epilogue& epilogue) {
  return std::make_unique<TransposedConv>(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
