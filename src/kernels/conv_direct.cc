#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "kernels/conv_methods.h"
#include "kernels/narrow_loops.h"
#include "kernels/window_rows.h"
#include "kernels/window_strips.h"

namespace tensorsan::kernels {
namespace {

using Form = PackedWeights::Form;

bool IsPointwise(const Window& window) { return IsIdentity(window.height) && IsIdentity(window.width); }

// To a pointwise convolution, all pixels are one line.
Window Flattened(const Window& window) {
  if (!IsPointwise(window)) return window;
  const int64_t pixels = window.batch * window.height.input * window.width.input;
  return {.width = {.input = pixels, .output = pixels}};
}

// A panel of 16-bit floats is laid out as one of float32.
Form LayoutOf(const PackedWeights& weights) {
  return weights.form() == Form::kHalfPanels ? Form::kPanels : weights.form();
}

class DirectConv final : public PartialConv {
 public:
  DirectConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue)
      : loops_(loops),
        shape_(shape),
        window_(Flattened(shape.window)),
        inputs_(GroupInputs(shape)),
        outputs_(GroupOutputs(shape)),
        group_size_(FilterSize(loops, LayoutOf(*weights), TapCount(window_) * inputs_, outputs_)),
        narrow_(weights->form() == Form::kHalfPanels ? shape.narrow : nullptr),
        weights_(std::move(weights)),
        packed_(weights_->DataFor(loops, FloatsFor(shape.groups * group_size_))),
        strips_(loops, LayoutOf(*weights_), window_, inputs_, shape.input_channels, outputs_),
        in_strips_(narrow_ == nullptr && strips_.IsBest()),
        program_(loops, epilogue, OutputShape(shape),
                 {.first_input = 1, .with_finish = LayoutOf(*weights_) == Form::kPanels}) {}

  std::string_view name() const override {
    if (weights_->form() == Form::kFilters) return "conv-narrow";
    return IsPointwise(window_) ? "conv-pointwise" : "conv-direct";
  }

  const ConvShape& shape() const override { return shape_; }

  void Run(const Call& call) const override {
    if (program_.rows() == 0) return;
    if (in_strips_) {
      const double cycles =
          static_cast<double>(shape_.groups * group_size_) / static_cast<double>(2 * loops_.lanes) +
          static_cast<double>(shape_.output_channels) * (program_.cycles_per_element() + 0.1);
      return ForRanges(call.workers, program_.rows(), cycles,
                       [&](Range pixels, std::byte* scratch) { RunStrips(call, pixels, scratch); });
    }
    const GemmShape gemm = GemmOf(program_.rows());
    ForEachGemmTask(loops_, call.workers, shape_.groups, gemm,
                    [&](const GemmTask& task, const GemmTask& next, std::byte* scratch) {
                      RunTask(call, 0, gemm, task, next, scratch);
                    });
  }

  void RunPixels(const Call& call, Range pixels, std::byte* scratch) const override {
    if (in_strips_) return RunStrips(call, pixels, scratch);
    const GemmShape gemm = GemmOf(pixels.size());
    for (GemmTask task = WholeProduct(gemm); task.product < shape_.groups; ++task.product) {
      RunTask(call, pixels.begin, gemm, task, task, scratch);
    }
  }

 private:
  int64_t FloatsFor(int64_t elements) const { return narrow_ != nullptr ? elements / 2 : elements; }

  GemmShape GemmOf(int64_t pixels) const {
    GemmShape gemm = WindowRows(window_, nullptr, inputs_, shape_.input_channels).ShapeFor(outputs_);
    gemm.m = pixels;
    return gemm;
  }

  // The product's rows are the pixels from `first` on.
  void RunTask(const Call& call, int64_t first, const GemmShape& gemm, const GemmTask& task,
               const GemmTask& next, std::byte* scratch) const {
    const int64_t group = task.product;
    const int64_t stride = shape_.input_channels;
    const float* image = FloatInput(call, 0) + group * inputs_;
    const bool pointwise = IsPointwise(window_);
    const DenseRows pixels = {image + (pointwise ? first * stride : 0), stride};
    const WindowRows windows(window_, image, inputs_, stride);
    const auto locate = [&](Range rows, const DepthBlock& block, const float** pointers, float* patch) {
      windows({first + rows.begin, first + rows.end}, block, pointers, patch);
    };
    Multiply(loops_, gemm,
             {.a = pointwise ? LocateRows(pixels) : LocateRows(locate),
              .packed_b = packed_ + FloatsFor(group * group_size_),
              .next_b = packed_ + FloatsFor(next.product * group_size_ + next.columns.begin * gemm.k()),
              .narrow = narrow_,
              .c = FloatOutput(call) + first * shape_.output_channels + group * outputs_,
              .c_stride = shape_.output_channels,
              .program = &program_,
              .call = &call,
              .first_row = first,
              .first_column = group * outputs_},
             task, scratch);
  }

  // In stretches that are still in L1 when they are finished.
  void RunStrips(const Call& call, Range pixels, std::byte* scratch) const {
    constexpr int64_t kWholeTiles = 24;
    const int64_t channels = shape_.output_channels;
    const int64_t stretch = RoundUp(CeilDivide(2048, channels), kWholeTiles);
    const Finish finish = program_.BindFinish(call);
    const int64_t image_size = window_.height.input * window_.width.input * shape_.input_channels;
    ForEachLine(pixels, window_.width.output, [&](int64_t line, Range part) {
      const float* image = FloatInput(call, 0) + line / window_.height.output * image_size;
      const int64_t y = line % window_.height.output;
      for (int64_t x = part.begin, end = 0; x < part.end; x = end) {
        end = part.end - x < stretch + kWholeTiles / 2 ? part.end : x + stretch;
        const int64_t pixel = line * window_.width.output + x;
        for (int64_t group = 0; group < shape_.groups; ++group) {
          const int64_t offset = pixel * channels + group * outputs_;
          strips_.Run(image + group * inputs_, packed_ + group * group_size_, y, {x, end},
                      {FloatOutput(call) + offset, channels, finish.At(offset, group * outputs_)});
        }
        program_.Apply(call, {pixel, pixel + end - x}, {0, channels}, scratch);
      }
    });
  }

  const Loops& loops_;
  ConvShape shape_;
  Window window_;
  int64_t inputs_;  // These three are per group.
  int64_t outputs_;
  int64_t group_size_;
  const NarrowLoops* narrow_;  // Null if the packed weights are float32.
  PackedWeightsPtr weights_;
  const float* packed_;
  WindowStrips strips_;
  bool in_strips_;
  Program program_;
};

}  // namespace

// A few inputs at a time are transposed into L1, and their rows then dealt to the taps.
void PackFilters(const Loops& loops, const StridedMatrix& filters, int64_t taps, int64_t inputs,
                 int64_t columns, float* panel) {
  if (taps == 1) return PackPanel(loops, filters, inputs, columns, panel);
  std::array<float, 8192> rows;
  const int64_t width = RoundUp(columns, loops.lanes);
  const int64_t most = std::ssize(rows) / width;
  const int64_t taps_at_once = std::min(taps, most);
  const int64_t inputs_at_once = most / taps_at_once;
  for (int64_t input = 0; input < inputs; input += inputs_at_once) {
    const int64_t input_count = std::min(inputs_at_once, inputs - input);
    for (int64_t first = 0; first < taps; first += taps_at_once) {
      const int64_t tap_count = std::min(taps_at_once, taps - first);
      PackPanel(loops, filters.From(input * taps + first, 0), input_count * tap_count, columns, rows.data());
      for (int64_t tap = 0; tap < tap_count; ++tap) {
        loops.copy_rows(
            reinterpret_cast<const std::byte*>(rows.data() + tap * width), tap_count * width, input_count,
            width, reinterpret_cast<std::byte*>(panel + ((first + tap) * inputs + input) * width), width);
      }
    }
  }
}

PackedWeightsPtr PackDirectConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                Workers& workers) {
  const int64_t taps = TapCount(shape.window);
  const int64_t inputs = GroupInputs(shape);
  const int64_t outputs = GroupOutputs(shape);
  const int64_t k = taps * inputs;
  // The taps of a line are one run of inputs, if nothing lies between them.
  const int64_t across =
      shape.groups == 1 && shape.window.width.dilation == 1 ? shape.window.width.kernel : 1;
  const Form form = ChooseFilterForm(loops, taps / across, inputs * across, outputs);
  const int64_t group_size = FilterSize(loops, form, k, outputs);
  const bool stays_narrow =
      form == Form::kPanels && shape.narrow != nullptr && shape.narrow->shorten != nullptr;
  auto packed = NewWeights(loops, shape, stays_narrow ? Form::kHalfPanels : form,
                           shape.groups * group_size / (stays_narrow ? 2 : 1));
  const StridedMatrix all = DenseMatrix(weights, k, shape.output_channels, /*transposed=*/true);
  if (form == Form::kFilters) {
    for (int64_t output = 0; output < shape.output_channels; ++output) {
      loops.transpose(all.From(0, output).data, taps, inputs, taps,
                      reinterpret_cast<std::byte*>(packed->data() + output * k), inputs);
    }
    return packed;
  }
  ForEachPanel(loops, workers, shape.groups, k, outputs, [&](int64_t group, Range columns) {
    const StridedMatrix filters = all.From(0, group * outputs + columns.begin);
    const int64_t offset = group * group_size + columns.begin * k;
    if (!stays_narrow)
      return PackFilters(loops, filters, taps, inputs, columns.size(), packed->data() + offset);
    std::vector<float> panel(PackedSize(loops, k, columns.size()));
    PackFilters(loops, filters, taps, inputs, columns.size(), panel.data());
    shape.narrow->shorten(panel.data(), std::ssize(panel),
                          reinterpret_cast<uint16_t*>(packed->data()) + offset);
  });
  return packed;
}

KernelPtr MakeDirectConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                         const Epilogue& epilogue) {
  return std::make_unique<DirectConv>(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
