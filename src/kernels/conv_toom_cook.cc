// Toom-Cook's F(4, 5), for windows that are one pixel high or wide. Four outputs take one matrix product over
// the channels in each of up to eight planes.
//
// A longer filter is cut into segments of four taps, and a fifth at the very end. Segment s of tile t reads
// the inputs of tile t + s, so each input is still transformed once. The first plane has only a segment's
// first tap for its weight and the last plane only its fifth, so a filter that lacks those taps saves their
// products.
#include <algorithm>
#include <array>
#include <utility>

#include "kernels/conv_methods.h"
#include "kernels/window_strips.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kBlockChannels = 64;  // Outputs are computed this many at a time.
constexpr int64_t kMaxTaps = 128;
constexpr int64_t kLeastRows = 2 * kTileRows;

const WindowAxis& LongAxis(const Window& window) {
  return window.height.kernel > 1 ? window.height : window.width;
}

struct Filter {
  explicit Filter(int64_t tap_count)
      : taps(tap_count),
        segments(CeilDivide(taps - 1, kToomOutputs)),
        lead(taps < segments * kToomOutputs ? 1 : 0),
        planes{SegmentsOf(0).size() > 0 ? 0 : 1,
               SegmentsOf(kToomPlanes - 1).size() > 0 ? kToomPlanes : kToomPlanes - 1} {}

  // Those whose weights in `plane` are not zero.
  Range SegmentsOf(int64_t plane) const {
    if (plane == 0) return {lead, segments};
    if (plane + 1 < kToomPlanes) return {0, segments};
    return {taps > segments * kToomOutputs ? segments - 1 : segments, segments};
  }

  int64_t ProductsBefore(int64_t plane) const {
    int64_t products = 0;
    for (int64_t i = 0; i < plane; ++i) products += SegmentsOf(i).size();
    return products;
  }

  int64_t taps;
  int64_t segments;
  int64_t lead;  // One if a tap of zero goes in front.
  Range planes;
};

// How many tiles fit in a worker's scratch, if they lie on so many `strands`.
int64_t TilesThatFit(const Filter& filter, int64_t inputs, int64_t strands) {
  const int64_t stride = RoundUp(inputs, kLineElements);
  return (kSpareElements / kToomPlanes - 2 * kLineElements - (filter.segments - 1) * strands * stride) /
         (stride + kBlockChannels);
}

// The image as signals, along which the window slides. Read line after line, a column is a dilated signal.
// Each signal has `dilation` strands of evenly spaced pixels, which share no input.
struct Signals {
  explicit Signals(const Window& window) : count(window.batch * window.height.input), axis(window.width) {
    if (window.height.kernel == 1) return;
    const int64_t width = window.width.input;
    const WindowAxis& height = window.height;
    count = window.batch;
    axis = {height.input * width,    height.output * width,    height.kernel, 1,
            height.dilation * width, height.pad_before * width};
  }

  int64_t count;
  WindowAxis axis;
};

class ToomCookConv final : public Kernel {
 public:
  ToomCookConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue)
      : loops_(loops),
        shape_(shape),
        signals_(shape.window),
        filter_(signals_.axis.kernel),
        inputs_(GroupInputs(shape)),
        outputs_(GroupOutputs(shape)),
        input_stride_(RoundUp(inputs_, kLineElements)),
        segment_size_(PackedSize(loops, inputs_, outputs_)),
        group_size_(filter_.ProductsBefore(kToomPlanes) * segment_size_),
        phases_(std::min(signals_.axis.dilation, signals_.axis.output)),
        shallow_(group_size_ <= kCachedWeights),
        weights_(std::move(weights)),
        packed_(weights_->DataFor(loops, shape.groups * group_size_)),
        program_(loops, epilogue, OutputShape(shape), {.first_input = 1, .with_finish = true}) {}

  std::string_view name() const override { return "conv-toom-cook"; }

  void Run(const Call& call) const override {
    if (program_.rows() == 0) return;
    const int64_t strands = signals_.count * phases_;
    const int64_t steps = CeilDivide(CeilDivide(signals_.axis.output, signals_.axis.dilation), kToomOutputs);
    const Split split = SplitWork(call.workers, strands, steps);
    const int64_t chunks = split.strand_parts * split.step_parts;
    const int64_t panels = CeilDivide(outputs_, loops_.panel_width);
    call.workers.For(shape_.groups * chunks * split.channel_parts, [&](int64_t task, std::byte* scratch) {
      const int64_t chunk = task % chunks;
      const Range part = Share(panels, split.channel_parts, task / chunks % split.channel_parts);
      const int64_t first_step = chunk % split.step_parts * split.steps;
      RunChunk(
          call,
          {.group = task / chunks / split.channel_parts,
           .strands = Share(strands, split.strand_parts, chunk / split.step_parts),
           .steps = {first_step, std::min(first_step + split.steps, steps)},
           .channels = {part.begin * loops_.panel_width, std::min(part.end * loops_.panel_width, outputs_)}},
          scratch);
    });
  }

 private:
  struct Split {
    int64_t strand_parts;
    int64_t steps;  // Tiles along each strand of a chunk.
    int64_t step_parts;
    int64_t channel_parts;
  };

  // The rows of its products run over [step][strand].
  struct Chunk {
    int64_t group;
    Range strands;
    Range steps;
    Range channels;
  };

  Split SplitWork(const Workers& workers, int64_t strands, int64_t steps) const {
    // Few rows keep the planes in L1, and many read large weights less often.
    const int64_t wanted_rows = shallow_ ? 48 : 96;
    const auto rows_on = [&](int64_t count) {
      return std::min(TilesThatFit(filter_, inputs_, count), wanted_rows);
    };
    // All the strands of a signal make a contiguous chunk, but each has tiles at its end that are only read.
    const int64_t least_steps = std::min(steps, 2 * filter_.segments);
    int64_t width = std::min({strands, std::max(phases_, wanted_rows / steps), wanted_rows});
    while (width > 1 && rows_on(width) < width * least_steps) --width;
    Split split = {.strand_parts = CeilDivide(strands, width), .steps = rows_on(width) / width};
    split.step_parts = CeilDivide(steps, split.steps);

    const double cycles = static_cast<double>(strands * steps) *
                          static_cast<double>(shape_.groups * group_size_) /
                          static_cast<double>(2 * loops_.lanes);
    const int64_t threads = std::min<int64_t>(TaskCount(workers, cycles), workers.size());
    const int64_t chunks = shape_.groups * split.strand_parts * split.step_parts;
    // Each part of the channels transforms the input again, but reads only its share of the weights.
    const bool uneven = chunks % threads != 0 && chunks < 4 * threads;
    const int64_t panels = CeilDivide(outputs_, loops_.panel_width);
    split.channel_parts =
        uneven && panels % threads == 0 ? threads : std::clamp<int64_t>(threads / chunks, 1, panels);
    if (uneven && split.channel_parts == 1) split.step_parts = RoundUp(split.step_parts, threads);
    if (split.step_parts < 16) split.steps = CeilDivide(steps, split.step_parts);
    split.step_parts = CeilDivide(steps, split.steps);
    return split;
  }

  void RunChunk(const Call& call, const Chunk& chunk, std::byte* scratch) const {
    const int64_t width = chunk.strands.size();
    const int64_t rows = width * chunk.steps.size();
    const int64_t input_plane = PlaneStride((rows + (filter_.segments - 1) * width) * input_stride_);
    const int64_t product_stride = std::min(kBlockChannels, RoundUp(outputs_, kLineElements));
    const int64_t product_plane = PlaneStride(rows * product_stride);
    float* const inputs = SpareScratch(scratch);
    float* const products = inputs + kToomPlanes * input_plane;
    TransformInput(call, chunk, inputs, input_plane);
    for (int64_t first = chunk.channels.begin; first < chunk.channels.end; first += kBlockChannels) {
      const Range block = {first, std::min(first + kBlockChannels, chunk.channels.end)};
      const int64_t next_block = block.end < chunk.channels.end ? block.end : chunk.channels.begin;
      for (int64_t plane = filter_.planes.begin; plane < filter_.planes.end; ++plane) {
        const Range segments = filter_.SegmentsOf(plane);
        const float* next = plane + 1 < filter_.planes.end
                                ? WeightsOf(chunk.group, plane + 1, first)
                                : WeightsOf(chunk.group, filter_.planes.begin, next_block);
        // Whole vectors: the spare lanes of the weights repeat the last channel.
        MultiplyStrip(loops_,
                      {.input = inputs + plane * input_plane + segments.begin * width * input_stride_,
                       .pixels = rows,
                       .pixel_step = input_stride_,
                       .tap_columns = segments.size(),
                       .column_step = width * input_stride_,
                       .length = inputs_,
                       .weights = WeightsOf(chunk.group, plane, first),
                       .depth = segments.size() * inputs_,
                       .output = products + plane * product_plane,
                       .output_step = product_stride,
                       .columns = RoundUp(block.size(), loops_.lanes),
                       .prefetch = shallow_ && first == 0 ? Upcoming(call, chunk, plane) : Prefetch{}},
                      shallow_, next, scratch);
      }
      const int64_t group_start = chunk.group * outputs_;
      const Range channels = {group_start + block.begin, group_start + block.end};
      TransformOutput(call, chunk, channels, products, product_stride, product_plane);
      ApplyEpilogue(call, chunk, channels, scratch);
    }
  }

  const float* WeightsOf(int64_t group, int64_t plane, int64_t channel) const {
    return packed_ + group * group_size_ + filter_.ProductsBefore(plane) * segment_size_ +
           channel * filter_.SegmentsOf(plane).size() * inputs_;
  }

  // The transforms would wait for memory, so each plane's product fetches half of something that they need:
  // the residual, the output, or the next chunk's input.
  Prefetch Upcoming(const Call& call, const Chunk& chunk, int64_t plane) const {
    const WindowAxis& axis = signals_.axis;
    if (plane == 0 || plane + 1 == kToomPlanes || chunk.strands.size() != axis.dilation || shape_.groups > 1)
      return {};
    const bool is_input = plane > 4;
    const float* data = is_input    ? FloatInput(call, 0)
                        : plane > 2 ? FloatOutput(call)
                                    : program_.BindFinish(call).residual;
    const int64_t length = is_input ? axis.input : axis.output;
    const int64_t channels = is_input ? inputs_ : outputs_;
    const int64_t half = chunk.steps.size() * axis.dilation * kToomOutputs / 2;
    const int64_t step = is_input ? chunk.steps.end + filter_.segments : chunk.steps.begin;
    const int64_t first = step * kToomOutputs * axis.dilation + (plane + 1) % 2 * half -
                          (is_input ? axis.pad_before + filter_.lead * axis.dilation : 0);
    if (data == nullptr || first < 0 || first >= length) return {};
    return {data + (chunk.strands.begin / phases_ * length + first) * channels,
            std::min(half, length - first) * channels};
  }

  void TransformInput(const Call& call, const Chunk& chunk, float* planes, int64_t plane_step) const {
    const WindowAxis& axis = signals_.axis;
    for (int64_t i = 0; i < chunk.strands.size(); ++i) {
      const int64_t strand = chunk.strands.begin + i;
      const int64_t start = strand % phases_ - axis.pad_before;
      const int64_t position = FloorDivide(start, axis.dilation);
      const int64_t phase = std::min(start - position * axis.dilation, axis.input);
      const int64_t pixel = strand / phases_ * axis.input + phase;
      loops_.layers->toom_input(FloatInput(call, 0) + pixel * shape_.input_channels + chunk.group * inputs_,
                                {.first = position - filter_.lead + chunk.steps.begin * kToomOutputs,
                                 .length = CeilDivide(axis.input - phase, axis.dilation),
                                 .pixel_step = axis.dilation * shape_.input_channels,
                                 .count = chunk.steps.size() + filter_.segments - 1,
                                 .channels = inputs_,
                                 .planes = planes + i * input_stride_,
                                 .tile_step = chunk.strands.size() * input_stride_,
                                 .plane_step = plane_step,
                                 .used_planes = filter_.planes});
    }
  }

  void TransformOutput(const Call& call, const Chunk& chunk, Range channels, float* planes, int64_t stride,
                       int64_t plane_step) const {
    const WindowAxis& axis = signals_.axis;
    const Finish finish = program_.BindFinish(call);
    for (int64_t i = 0; i < chunk.strands.size(); ++i) {
      const int64_t strand = chunk.strands.begin + i;
      const int64_t phase = strand % phases_;
      const int64_t offset =
          (strand / phases_ * axis.output + phase) * shape_.output_channels + channels.begin;
      loops_.layers->toom_output({.first = chunk.steps.begin * kToomOutputs,
                                  .length = CeilDivide(axis.output - phase, axis.dilation),
                                  .pixel_step = axis.dilation * shape_.output_channels,
                                  .count = chunk.steps.size(),
                                  .channels = channels.size(),
                                  .planes = planes + i * stride,
                                  .tile_step = chunk.strands.size() * stride,
                                  .plane_step = plane_step,
                                  .used_planes = filter_.planes},
                                 finish.At(offset, channels.begin), FloatOutput(call) + offset);
    }
  }

  void ApplyEpilogue(const Call& call, const Chunk& chunk, Range channels, std::byte* scratch) const {
    const WindowAxis& axis = signals_.axis;
    const Range positions = {chunk.steps.begin * kToomOutputs, chunk.steps.end * kToomOutputs};
    ForEachLine(chunk.strands, phases_, [&](int64_t signal, Range phases) {
      const int64_t together = phases.size() == axis.dilation ? positions.size() : 1;
      for (int64_t position = positions.begin; position < positions.end; position += together) {
        const int64_t begin = position * axis.dilation + phases.begin;
        const int64_t end = std::min((position + together - 1) * axis.dilation + phases.end, axis.output);
        if (begin >= end) break;
        program_.Apply(call, {signal * axis.output + begin, signal * axis.output + end}, channels, scratch);
      }
    });
  }

  const Loops& loops_;
  ConvShape shape_;
  Signals signals_;
  Filter filter_;
  int64_t inputs_;  // These five are per group.
  int64_t outputs_;
  int64_t input_stride_;
  int64_t segment_size_;
  int64_t group_size_;
  int64_t phases_;  // The strands of a signal that have any output.
  bool shallow_;    // The weights stay in L2.
  PackedWeightsPtr weights_;
  const float* packed_;
  Program program_;
};

}  // namespace

bool SuitsToomCook(const Loops& loops, const ConvShape& shape) {
  constexpr int64_t kMaxDilation = 4096;
  constexpr double kTransformCost = 40;  // For each channel of a tile, in multiply-adds.
  const Window& window = shape.window;
  const WindowAxis& axis = LongAxis(window);
  const WindowAxis& other = window.height.kernel > 1 ? window.width : window.height;
  const int64_t inputs = GroupInputs(shape);
  const int64_t outputs = GroupOutputs(shape);
  if (!IsIdentity(other) || axis.kernel < 3 || axis.kernel > kMaxTaps || axis.stride != 1 ||
      axis.dilation > kMaxDilation || inputs < 16 || outputs < loops.lanes) {
    return false;
  }
  const Filter filter(axis.kernel);
  if (TilesThatFit(filter, inputs, 1) < kLeastRows) return false;
  const auto signals =
      static_cast<double>(std::max<int64_t>(window.batch, 1) * std::max<int64_t>(other.output, 1));
  const double tiles =
      signals * static_cast<double>(RoundUp(CeilDivide(axis.output, kToomOutputs), axis.dilation));
  const auto weights = static_cast<double>(inputs * outputs);
  const double cost =
      ProductCost(loops, tiles, weights * static_cast<double>(filter.ProductsBefore(kToomPlanes))) +
      kTransformCost * tiles * static_cast<double>(inputs + outputs);
  // A small gain is not worth the memory.
  return cost < 0.8 * ProductCost(loops, signals * static_cast<double>(axis.output),
                                  weights * static_cast<double>(axis.kernel));
}

// For each group and plane, one packed matrix whose k runs over [segment][input].
PackedWeightsPtr PackToomCookConv(const Loops& loops, const void* weights, const ConvShape& shape,
                                  Workers& workers) {
  constexpr int64_t kInputsAtOnce = 16;
  const Filter filter(LongAxis(shape.window).kernel);
  const int64_t inputs = GroupInputs(shape);
  const int64_t outputs = GroupOutputs(shape);
  const int64_t segment_size = PackedSize(loops, inputs, outputs);
  const int64_t products = filter.ProductsBefore(kToomPlanes);
  auto packed =
      NewWeights(loops, shape, PackedWeights::Form::kToomCook, shape.groups * products * segment_size);
  const StridedMatrix all =
      DenseMatrix(weights, inputs * filter.taps, shape.output_channels, /*transposed=*/true);
  ForEachPanel(loops, workers, shape.groups, products * inputs, outputs, [&](int64_t group, Range columns) {
    std::array<float, kMaxTaps * kBlockChannels> rows;  // [input][tap][column]
    const int64_t width = RoundUp(columns.size(), loops.lanes);
    const int64_t inputs_at_once = std::min(std::ssize(rows) / width / filter.taps, kInputsAtOnce);
    std::array<float*, kToomPlanes> panels;
    for (int64_t plane = 0; plane < kToomPlanes; ++plane) {
      panels[plane] = packed->data() + (group * products + filter.ProductsBefore(plane)) * segment_size +
                      columns.begin * filter.SegmentsOf(plane).size() * inputs;
    }
    for (int64_t input = 0; input < inputs; ++input) {
      if (input % inputs_at_once == 0) {
        PackPanel(loops, all.From(input * filter.taps, group * outputs + columns.begin),
                  std::min(inputs_at_once, inputs - input) * filter.taps, columns.size(), rows.data());
      }
      const float* first_tap = rows.data() + input % inputs_at_once * filter.taps * width;
      for (int64_t segment = 0; segment < filter.segments; ++segment) {
        std::array<const float*, kToomTaps> taps{};
        for (int64_t t = 0; t < (segment + 1 < filter.segments ? kToomOutputs : kToomTaps); ++t) {
          const int64_t tap = segment * kToomOutputs + t - filter.lead;
          if (tap >= 0 && tap < filter.taps) taps[t] = first_tap + tap * width;
        }
        std::array<float*, kToomPlanes> planes{};
        for (int64_t plane = 0; plane < kToomPlanes; ++plane) {
          const int64_t index = segment - filter.SegmentsOf(plane).begin;
          if (index >= 0) planes[plane] = panels[plane] + (index * inputs + input) * width;
        }
        loops.layers->toom_weights(taps, width, planes);
      }
    }
  });
  return packed;
}

KernelPtr MakeToomCookConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                           const Epilogue& epilogue) {
  return std::make_unique<ToomCookConv>(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
