// Output pixels whose positions differ by whole strides are reached by the same taps. Each such phase is an
// ordinary convolution of stride one, with a part of the weights in reverse order.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "kernels/conv_methods.h"
#include "kernels/window_rows.h"
#include "kernels/window_strips.h"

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
  const int64_t dilation = axis.dilation / std::gcd(axis.stride, axis.dilation);
  const int64_t last_input = (position + axis.pad_before - phase.first * axis.dilation) / axis.stride;
  return {.input = axis.input,
          .output = count,
          .kernel = phase.count,
          .dilation = dilation,
          .pad_before = (phase.count - 1) * dilation - last_input};
}

// The weights are packed as [group][vertical phase][horizontal phase], one matrix each.
struct Packing {
  Packing(const Loops& loops, const ConvShape& shape)
      : inputs(GroupInputs(shape)),
        outputs(GroupOutputs(shape)),
        most_taps(PhaseAt(shape.window.height, 0).count * PhaseAt(shape.window.width, 0).count),
        form(ChooseFilterForm(loops, most_taps, inputs, outputs)),
        tap_size(FilterSize(loops, form, inputs, outputs)),
        group_size(TapCount(shape.window) * tap_size),
        kernel_width(shape.window.width.kernel) {}

  int64_t Offset(int64_t group, const Phase& y, const Phase& x) const {
    return group * group_size + (y.taps_before * kernel_width + y.count * x.taps_before) * tap_size;
  }

  int64_t inputs;
  int64_t outputs;
  int64_t most_taps;  // Of any phase.
  PackedWeights::Form form;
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
        program_(loops, epilogue, OutputShape(shape),
                 {.first_input = 1, .with_finish = packing_.form == PackedWeights::Form::kPanels}) {}

  std::string_view name() const override { return "conv-transposed"; }

  void Run(const Call& call) const override {
    if (program_.rows() == 0) return;
    const auto& [batch, height, width] = shape_.window;
    const int64_t phases_down = std::min(height.stride, height.output);
    const int64_t phases_across = std::min(width.stride, width.output);
    // Enough rows for each product to pay for finding its phase and reading its weights.
    const int64_t rows =
        16 * kTileRows * std::clamp<int64_t>(1024 / std::max<int64_t>(packing_.tap_size, 1), 1, 4);
    const int64_t across = CeilDivide(width.output, phases_across);
    const int64_t pieces = CeilDivide(across, rows);
    // A residual is laid out like the output, and not like the scratch.
    const int64_t lines = program_.BindFinish(call).residual != nullptr ? 1 : LinesAtOnce(rows, across);
    const int64_t bands = CeilDivide(CeilDivide(height.output, phases_down), lines);
    const double cycles =
        static_cast<double>(lines * CeilDivide(width.output, pieces)) *
        (static_cast<double>(shape_.groups * packing_.group_size) / height.stride / width.stride +
         shape_.output_channels) /
        static_cast<double>(loops_.lanes);
    ForRanges(
        call.workers, batch * bands * phases_down * pieces, cycles, [&](Range range, std::byte* scratch) {
          for (int64_t i = range.begin; i < range.end; ++i) {
            const int64_t band = i / pieces / phases_down;
            const int64_t y = band % bands * lines * phases_down + i / pieces % phases_down;
            if (y >= shape_.window.height.output) continue;
            const Range piece = Share(across, pieces, i % pieces);
            ComputeBlock(call,
                         {.item = band / bands,
                          .y = y,
                          .lines = std::min(lines, CeilDivide(shape_.window.height.output - y, phases_down)),
                          .pixels = {piece.begin * phases_across,
                                     std::min(piece.end * phases_across, shape_.window.width.output)}},
                         scratch);
          }
        });
  }

 private:
  // The same pixels of some lines of one phase, from `y` on.
  struct Block {
    int64_t item;
    int64_t y;
    int64_t lines;
    Range pixels;
  };

  int64_t LinesAtOnce(int64_t rows, int64_t across) const {
    if (packing_.form == PackedWeights::Form::kFilters ||
        IsShallow(loops_, packing_.most_taps * packing_.inputs, packing_.outputs)) {
      return 1;
    }
    return std::max<int64_t>(std::min(rows, kSpareElements / packing_.outputs) / across, 1);
  }

  int64_t FirstPixel(const Block& block, int64_t line) const {
    const auto& [batch, height, width] = shape_.window;
    return (block.item * height.output + block.y + line * height.stride) * width.output;
  }

  void ComputeBlock(const Call& call, const Block& block, std::byte* scratch) const {
    const auto& [batch, height, width] = shape_.window;
    const Range pixels = block.pixels;
    const Phase vertical = PhaseOf(height, block.y);
    for (int64_t x = pixels.begin; x < pixels.begin + std::min(width.stride, pixels.size()); ++x) {
      const Phase horizontal = PhaseOf(width, x);
      const Window window = {1, PhaseWindow(height, vertical, block.y, block.lines),
                             PhaseWindow(width, horizontal, x, CeilDivide(pixels.end - x, width.stride))};
      for (int64_t group = 0; group < shape_.groups; ++group) {
        ComputePhase(call, block, window, x, group, packed_ + packing_.Offset(group, vertical, horizontal),
                     scratch);
      }
    }
    for (int64_t line = 0; line < block.lines; ++line) {
      const int64_t first = FirstPixel(block, line);
      program_.Apply(call, {first + pixels.begin, first + pixels.end}, {0, shape_.output_channels}, scratch);
    }
  }

  void ComputePhase(const Call& call, const Block& block, const Window& window, int64_t x, int64_t group,
                    const float* weights, std::byte* scratch) const {
    const auto& [batch, height, width] = shape_.window;
    const int64_t outputs = packing_.outputs;
    const float* image = FloatInput(call, 0) +
                         block.item * height.input * width.input * shape_.input_channels +
                         group * packing_.inputs;
    const int64_t step = std::min(width.stride, width.output) * shape_.output_channels;
    const auto output = [&](int64_t line) {
      return FloatOutput(call) + (FirstPixel(block, line) + x) * shape_.output_channels + group * outputs;
    };
    const Finish finish = program_.BindFinish(call).At(output(0) - FloatOutput(call), group * outputs);
    const WindowStrips strips(loops_, packing_.form, window, packing_.inputs, shape_.input_channels, outputs);
    if (block.lines == 1 && strips.IsBest())
      return strips.Run(image, weights, 0, {0, window.width.output}, {output(0), step, finish});

    // The pixels of several lines are not evenly spaced, so they go by way of the scratch.
    const WindowRows rows(window, image, packing_.inputs, shape_.input_channels);
    const GemmShape gemm = rows.ShapeFor(outputs);
    const bool in_place = block.lines == 1;
    Multiply(loops_, gemm,
             {.a = rows,
              .packed_b = weights,
              .c = in_place ? output(0) : SpareScratch(scratch),
              .c_stride = in_place ? step : outputs,
              .finish = finish},
             WholeProduct(gemm), scratch);
    for (int64_t line = 0; !in_place && line < block.lines; ++line) {
      loops_.copy_rows(
          reinterpret_cast<const std::byte*>(SpareScratch(scratch) + line * window.width.output * outputs),
          outputs, window.width.output, outputs, reinterpret_cast<std::byte*>(output(line)), step);
    }
  }

  const Loops& loops_;
  ConvShape shape_;
  Packing packing_;
  PackedWeightsPtr weights_;
  const float* packed_;
  Program program_;
};

// Where the weights of one tap of the whole window go.
struct TapPlace {
  int64_t matrix;  // The offset of its phase's.
  int64_t depth;   // Of that matrix.
  int64_t row;     // Of the first input channel.
};

TapPlace PlaceOf(const Window& window, const Packing& packing, int64_t group, int64_t tap) {
  const int64_t row = tap / window.width.kernel;
  const int64_t column = tap % window.width.kernel;
  const Phase y = PhaseAt(window.height, row % Period(window.height));
  const Phase x = PhaseAt(window.width, column % Period(window.width));
  const int64_t taps = y.count * x.count;
  const int64_t index = row / Period(window.height) * x.count + column / Period(window.width);
  return {packing.Offset(group, y, x), taps * packing.inputs, (taps - 1 - index) * packing.inputs};
}

// One panel of all the phases of a group. `source` is [tap, column] for its first input channel.
void PackPhases(const Loops& loops, const Window& window, const Packing& packing, const StridedMatrix& source,
                int64_t group, Range columns, float* packed) {
  constexpr int64_t kTapsAtOnce = 64;
  std::array<TapPlace, kTapsAtOnce> places;
  std::array<float, kTapsAtOnce * 64> rows;
  const int64_t width = RoundUp(columns.size(), loops.lanes);
  for (int64_t first = 0; first < TapCount(window); first += kTapsAtOnce) {
    const int64_t taps = std::min(kTapsAtOnce, TapCount(window) - first);
    for (int64_t t = 0; t < taps; ++t) places[t] = PlaceOf(window, packing, group, first + t);
    for (int64_t input = 0; input < packing.inputs; ++input) {
      PackPanel(loops, source.From(first, input * packing.outputs), taps, columns.size(), rows.data());
      for (int64_t t = 0; t < taps; ++t) {
        const auto& [matrix, depth, row] = places[t];
        if (packing.form == PackedWeights::Form::kPanels) {
          std::copy_n(&rows[t * width], width,
                      packed + matrix + columns.begin * depth + (row + input) * width);
          continue;
        }
        for (int64_t c = 0; c < columns.size(); ++c)
          packed[matrix + c * depth + row + input] = rows[t * width + c];
      }
    }
  }
}

}  // namespace

// ONNX has [input][output of the group][tap].
PackedWeightsPtr PackTransposedConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                    Workers& workers) {
  const Packing packing(loops, shape);
  const int64_t taps = TapCount(shape.window);
  auto packed = NewWeights(loops, shape, packing.form, shape.groups * packing.group_size);
  const StridedMatrix all = {static_cast<const std::byte*>(weights), 1, taps};
  ForEachPanel(loops, workers, shape.groups, taps * packing.inputs, packing.outputs,
               [&](int64_t group, Range columns) {
                 PackPhases(loops, shape.window, packing,
                            all.From(0, group * packing.inputs * packing.outputs + columns.begin), group,
                            columns, packed->data());
               });
  return packed;
}

KernelPtr MakeTransposedConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                             const Epilogue& epilogue) {
  return std::make_unique<TransposedConv>(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
