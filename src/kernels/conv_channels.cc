// Depthwise convolutions, and those with groups so small that a vector holds whole ones.
#include <algorithm>
#include <utility>

#include "kernels/conv_methods.h"
#include "kernels/sliding.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kMaxDilation = 4096;

ChannelLoop LoopFor(const Loops& loops, const ConvShape& shape) {
  const WindowAxis& width = shape.window.width;
  if (width.stride > 2 || width.dilation > (width.stride == 1 ? kMaxDilation : 1)) return nullptr;
  if (shape.groups == 1 || std::min(shape.input_channels, shape.output_channels) < loops.lanes)
    return nullptr;
  const int64_t outputs = GroupOutputs(shape);
  if (loops.lanes % outputs != 0 || GroupInputs(shape) > outputs) return nullptr;
  if (outputs > 1) return width.kernel == 3 ? loops.layers->small_groups[width.stride - 1] : nullptr;
  if (width.kernel != 3 && width.kernel != 5 && width.kernel != 7) return nullptr;
  return loops.layers->depthwise[width.stride - 1][width.kernel / 2 - 1];
}

int64_t WeightsPerVector(const Loops& loops, const ConvShape& shape) {
  return TapCount(shape.window) * GroupInputs(shape) * loops.lanes;
}

class ChannelConv final : public PartialConv {
 public:
  ChannelConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue)
      : loops_(loops),
        loop_(LoopFor(loops, shape)),
        shape_(shape),
        group_inputs_(GroupInputs(shape)),
        group_outputs_(GroupOutputs(shape)),
        vectors_(CeilDivide(shape.output_channels, loops.lanes)),
        vector_size_(WeightsPerVector(loops, shape)),
        weights_(std::move(weights)),
        packed_(weights_->DataFor(loops, vectors_ * vector_size_)),
        program_(loops, epilogue, OutputShape(shape), {.first_input = 1, .with_finish = true}) {}

  std::string_view name() const override {
    return group_outputs_ == 1 ? "conv-depthwise" : "conv-small-groups";
  }

  const ConvShape& shape() const override { return shape_; }

  void Run(const Call& call) const override {
    const int64_t width = shape_.window.width.output;
    if (program_.rows() == 0) return;
    // Workers share whole lines if there are enough.
    const int64_t unit = program_.rows() / width >= 2 * call.workers.size() ? width : 1;
    const double cycles = static_cast<double>(vectors_ * vector_size_) / static_cast<double>(loops_.lanes) +
                          static_cast<double>(shape_.output_channels) * program_.cycles_per_element();
    ForRanges(call.workers, program_.rows() / unit, cycles * static_cast<double>(unit),
              [&](Range range, std::byte* scratch) {
                RunPixels(call, {range.begin * unit, range.end * unit}, scratch);
              });
  }

  void RunPixels(const Call& call, Range pixels, std::byte* scratch) const override {
    constexpr int64_t kBand = 8;
    const int64_t width = shape_.window.width.output;
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t line = pixel / width;
      const Range part = {pixel % width, std::min(pixels.end - line * width, width)};
      const int64_t lines = part.size() == width ? std::min((pixels.end - pixel) / width, kBand) : 1;
      RunBand(call, {line, line + lines}, part, scratch);
      pixel += lines * part.size();
    }
  }

 private:
  // Goes down a few pixels and channels at a time, so that the lines that windows share are still in L1, as
  // is the output when it is finished.
  void RunBand(const Call& call, Range lines, Range pixels, std::byte* scratch) const {
    constexpr int64_t kBlockChannels = 256;
    constexpr int64_t kStretchElements = 3072;
    const int64_t channels = shape_.output_channels;
    const Finish finish = program_.BindFinish(call);
    // The last vector may overlap the one before, so the two must be finished together.
    const int64_t whole_vectors = channels / loops_.lanes;
    const int64_t blocks = std::min(CeilDivide(channels, kBlockChannels), whole_vectors);
    const int64_t tile =
        (pixels.size() % 8 != 0 && pixels.size() % 7 == 0 ? 14 : 16) * shape_.window.width.dilation;
    const int64_t stretch = RoundUp(CeilDivide(kStretchElements * blocks, channels), tile);
    for (int64_t x = pixels.begin, end = 0; x < pixels.end; x = end) {
      end = pixels.end - x < stretch + tile / 2 ? pixels.end : x + stretch;
      for (int64_t block = 0; block < blocks; ++block) {
        Range vectors = Share(whole_vectors, blocks, block);
        if (block + 1 == blocks) vectors.end = vectors_;
        for (int64_t line = lines.begin; line < lines.end; ++line) {
          RunStretch(call, finish, line, {x, end}, vectors);
          const int64_t first = line * shape_.window.width.output;
          program_.Apply(call, {first + x, first + end},
                         {vectors.begin * loops_.lanes, std::min(vectors.end * loops_.lanes, channels)},
                         scratch);
        }
      }
    }
  }

  // Pixels that are a dilation apart are neighbours in an image of their own.
  void RunStretch(const Call& call, const Finish& finish, int64_t line, Range pixels, Range vectors) const {
    const auto& [batch, height, width] = shape_.window;
    const int64_t y = line % height.output;
    const Range rows = TapsWithin(height, y, {0, height.input});
    const int64_t top = line / height.output * height.input + y * height.stride - height.pad_before +
                        rows.begin * height.dilation;
    const int64_t dilation = width.dilation;
    const auto spaced = [&](int64_t count) { return dilation == 1 ? count : FloorDivide(count, dilation); };
    for (int64_t x = pixels.begin; x < std::min(pixels.begin + dilation, pixels.end); ++x) {
      const int64_t left = x * width.stride - width.pad_before;
      const int64_t first_column = spaced(left);
      const int64_t phase = left - first_column * dilation;
      const bool empty = rows.size() == 0 || phase >= width.input;
      const int64_t offset = (line * width.output + x) * shape_.output_channels;
      loop_({.input = FloatInput(call, 0) + (empty ? 0 : (top * width.input + phase) * shape_.input_channels),
             .tap_rows = empty ? 0 : rows.size(),
             .row_step = std::min(height.dilation, height.input) * width.input * shape_.input_channels,
             .column_step = dilation * shape_.input_channels,
             .input_columns = spaced(width.input - phase + dilation - 1),
             .first_column = first_column,
             .pixels = spaced(pixels.end - x + dilation - 1),
             .weights = packed_ + (empty ? 0 : rows.begin * group_inputs_ * width.kernel * loops_.lanes),
             .weight_vector_step = vector_size_,
             .vectors = vectors,
             .input_channels = shape_.input_channels,
             .output_channels = shape_.output_channels,
             .group_inputs = group_inputs_,
             .group_outputs = group_outputs_,
             .output = FloatOutput(call) + offset,
             .output_step = dilation * shape_.output_channels,
             .finish = finish.At(offset, 0)});
    }
  }

  const Loops& loops_;
  ChannelLoop loop_;
  ConvShape shape_;
  int64_t group_inputs_;
  int64_t group_outputs_;
  int64_t vectors_;
  int64_t vector_size_;
  PackedWeightsPtr weights_;
  const float* packed_;
  Program program_;
};

}  // namespace

bool SuitsChannelTiles(const Loops& loops, const ConvShape& shape) {
  return LoopFor(loops, shape) != nullptr;
}

PackedWeightsPtr PackChannelConv(const Loops& loops, const void* weights, const ConvShape& shape) {
  const auto& [batch, height, width] = shape.window;
  const int64_t inputs = GroupInputs(shape);
  const int64_t vectors = CeilDivide(shape.output_channels, loops.lanes);
  auto packed =
      NewWeights(loops, shape, PackedWeights::Form::kChannelTiles, vectors * WeightsPerVector(loops, shape));
  const StridedMatrix all =
      DenseMatrix(weights, inputs * TapCount(shape.window), shape.output_channels, /*transposed=*/true);
  float* next = packed->data();
  for (int64_t vector = 0; vector < vectors; ++vector) {
    const int64_t channel = std::min(vector * loops.lanes, shape.output_channels - loops.lanes);
    for (int64_t row = 0; row < height.kernel; ++row) {
      for (int64_t input = 0; input < inputs; ++input, next += width.kernel * loops.lanes) {
        PackPanel(loops, all.From((input * height.kernel + row) * width.kernel, channel), width.kernel,
                  loops.lanes, next);
      }
    }
  }
  return packed;
}

KernelPtr MakeChannelConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                          const Epilogue& epilogue) {
  return std::make_unique<ChannelConv>(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
