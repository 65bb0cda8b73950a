// Winograd's F(2x2, 3x3) and F(4x4, 3x3). The output is cut into square patches. Each patch's input is
// transformed into 16 or 36 planes, each plane is one matrix product over the channels, and the products are
// transformed back. That takes 2.25 or 4 times fewer multiplications, for weights that are 1.8 or 4 times
// larger.
#include <algorithm>
#include <array>
#include <utility>

#include "kernels/conv_methods.h"
#include "kernels/sliding.h"
#include "kernels/window_strips.h"

namespace tensorsan::kernels {
namespace {

using Form = PackedWeights::Form;

constexpr int64_t kMaxPlanes = 36;
constexpr int64_t kBlockChannels = 64;  // Outputs are computed this many at a time.
constexpr int64_t kMaxChunkPatches = 5 * kTileRows;
constexpr int64_t kCachedChunkPatches = 16;  // Their planes leave room in L2 for the weights.

constexpr int64_t kMaxDilation = 64;

// A dilated convolution is an ordinary one on each grid of pixels that are a dilation apart. The patches of
// these grids take turns.
int64_t PatchCount(const WindowAxis& axis, int64_t size) {
  const int64_t period = size * axis.dilation;
  return axis.output / period * axis.dilation + std::min(axis.output % period, axis.dilation);
}

int64_t PatchStart(const WindowAxis& axis, int64_t size, int64_t index) {
  return axis.dilation == 1 ? index * size
                            : index / axis.dilation * axis.dilation * size + index % axis.dilation;
}

// Which of `count` positions, a dilation apart from `first` on, lie in [0, end).
Range PositionsWithin(const WindowAxis& axis, int64_t first, int64_t count, int64_t end) {
  return TapsWithin({.kernel = count, .dilation = axis.dilation}, first, {0, end});
}

struct Geometry {
  Geometry(const ConvShape& shape, Form form)
      : size(form == Form::kWinograd4 ? 4 : 2),
        planes((size + 2) * (size + 2)),
        down(PatchCount(shape.window.height, size)),
        across(PatchCount(shape.window.width, size)),
        input_stride(RoundUp(shape.input_channels, kLineElements)),
        chunk(std::min((kSpareElements / planes - 2 * kLineElements) / (input_stride + kBlockChannels),
                       kMaxChunkPatches)) {}

  int64_t size;
  int64_t planes;
  int64_t down;
  int64_t across;
  int64_t input_stride;
  int64_t chunk;  // How many patches fit in a worker's scratch.
};

const WinogradLoops& TransformsFor(const Loops& loops, Form form) {
  return form == Form::kWinograd4 ? loops.winograd4 : loops.winograd2;
}

// In multiply-adds.
double Cost(const Loops& loops, const ConvShape& shape, double rows, double planes, double transforms) {
  const auto inputs = static_cast<double>(shape.input_channels);
  const auto outputs = static_cast<double>(shape.output_channels);
  return planes * (ProductCost(loops, rows, inputs * outputs) + transforms * rows * (inputs + outputs));
}

class WinogradConv final : public Kernel {
 public:
  WinogradConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue)
      : loops_(loops),
        transforms_(TransformsFor(loops, weights->form())),
        shape_(shape),
        geometry_(shape, weights->form()),
        plane_size_(PackedSize(loops, shape.input_channels, shape.output_channels)),
        shallow_(geometry_.planes * plane_size_ <= kCachedWeights),
        weights_(std::move(weights)),
        packed_(weights_->DataFor(loops, geometry_.planes * plane_size_)),
        program_(loops, epilogue, OutputShape(shape), {.first_input = 1, .with_finish = true}) {}

  std::string_view name() const override { return geometry_.size == 4 ? "conv-winograd4" : "conv-winograd2"; }

  void Run(const Call& call) const override {
    if (program_.rows() == 0) return;
    const int64_t patches = shape_.window.batch * geometry_.down * geometry_.across;
    const int64_t panels = CeilDivide(shape_.output_channels, loops_.panel_width);
    const double cycles = static_cast<double>(patches * geometry_.planes) * static_cast<double>(plane_size_) /
                          static_cast<double>(2 * loops_.lanes);
    const int64_t workers = std::min<int64_t>(TaskCount(call.workers, cycles), call.workers.size());
    // More chunks read the weights more often, and more parts of the channels transform the input more often.
    // Strips, unlike Multiply, do not share rows evenly among their tiles.
    const int64_t tile = !shallow_                                                    ? 1
                         : shape_.output_channels > loops_.panel_width - loops_.lanes ? kTileRows
                                                                                      : 8;
    const int64_t most = shallow_ ? std::min(geometry_.chunk, kCachedChunkPatches) : geometry_.chunk;
    int64_t chunks = CeilDivide(CeilDivide(patches, tile), most / tile);
    const int64_t parts = std::clamp<int64_t>(workers / chunks, 1, panels);
    chunks =
        std::min(RoundUp(chunks, workers / parts), CeilDivide(patches, std::max<int64_t>(tile, kTileRows)));
    call.workers.For(chunks * parts, [&](int64_t task, std::byte* scratch) {
      const Range part = Share(panels, parts, task % parts);
      const Range tiles = Share(CeilDivide(patches, tile), chunks, task / parts);
      RunChunk(
          call, {tiles.begin * tile, std::min(tiles.end * tile, patches)},
          {part.begin * loops_.panel_width, std::min(part.end * loops_.panel_width, shape_.output_channels)},
          scratch);
    });
  }

 private:
  struct Corner {
    int64_t item;
    int64_t y;
    int64_t x;
  };

  Corner CornerOf(int64_t patch) const {
    const int64_t line = patch / geometry_.across;
    return {line / geometry_.down, PatchStart(shape_.window.height, geometry_.size, line % geometry_.down),
            PatchStart(shape_.window.width, geometry_.size, patch % geometry_.across)};
  }

  void RunChunk(const Call& call, Range patches, Range channels, std::byte* scratch) const {
    const int64_t k = shape_.input_channels;
    const Finish finish = program_.BindFinish(call);
    const int64_t input_plane = PlaneStride(patches.size() * geometry_.input_stride);
    const int64_t product_stride = std::min(kBlockChannels, RoundUp(shape_.output_channels, kLineElements));
    const int64_t product_plane = PlaneStride(patches.size() * product_stride);
    float* const inputs = SpareScratch(scratch);
    float* const products = inputs + geometry_.planes * input_plane;
    for (int64_t i = 0; i < patches.size(); ++i) {
      ReadPatch(call, CornerOf(patches.begin + i), inputs + i * geometry_.input_stride, input_plane);
    }
    for (int64_t first = channels.begin; first < channels.end; first += kBlockChannels) {
      const Range block = {first, std::min(first + kBlockChannels, channels.end)};
      const Prefetch upcoming = shallow_ && first == 0 ? Upcoming(call, patches) : Prefetch{};
      const int64_t share = CeilDivide(upcoming.count, geometry_.planes);
      const float* next_block = packed_ + (block.end < channels.end ? block.end : channels.begin) * k;
      for (int64_t plane = 0; plane < geometry_.planes; ++plane) {
        const float* b = packed_ + plane * plane_size_ + first * k;
        // Whole vectors: the spare lanes of the weights repeat the last channel.
        MultiplyStrip(loops_,
                      {.input = inputs + plane * input_plane,
                       .pixels = patches.size(),
                       .pixel_step = geometry_.input_stride,
                       .length = k,
                       .weights = b,
                       .depth = k,
                       .output = products + plane * product_plane,
                       .output_step = product_stride,
                       .columns = RoundUp(block.size(), loops_.lanes),
                       .prefetch = {upcoming.data + std::min(plane * share, upcoming.count),
                                    std::clamp<int64_t>(upcoming.count - plane * share, 0, share)}},
                      shallow_, plane + 1 < geometry_.planes ? b + plane_size_ : next_block, scratch);
      }
      for (int64_t i = 0; i < patches.size(); ++i) {
        WritePatch(call, finish, CornerOf(patches.begin + i), block, products + i * product_stride,
                   product_plane, scratch);
      }
      if (shape_.window.width.dilation == 1) FinishLines(call, patches, block, scratch);
    }
  }

  // These patches' share of the lines that the next row of patches is the first to read.
  Prefetch Upcoming(const Call& call, Range patches) const {
    const auto& [batch, height, width] = shape_.window;
    const Corner corner = CornerOf(patches.begin);
    const int64_t line = corner.item * height.input + corner.y - height.pad_before + geometry_.size + 2;
    const int64_t first = line * width.input + corner.x * geometry_.size;
    const int64_t count = std::min(patches.size() * geometry_.size * geometry_.size,
                                   batch * height.input * width.input - first);
    if (first < 0 || count <= 0) return {};
    return {FloatInput(call, 0) + first * shape_.input_channels, count * shape_.input_channels};
  }

  void ReadPatch(const Call& call, const Corner& corner, float* planes, int64_t plane_stride) const {
    const auto& [batch, height, width] = shape_.window;
    std::array<const float*, kMaxPlanes> pixels;
    const int64_t side = geometry_.size + 2;
    const int64_t channels = shape_.input_channels;
    const int64_t top = corner.y - height.pad_before;
    const int64_t left = corner.x - width.pad_before;
    const Range columns = PositionsWithin(width, left, side, width.input);
    const bool whole_lines = columns.size() == side;
    for (int64_t row = 0; row < side; ++row) {
      const int64_t y = top + row * height.dilation;
      const bool inside = IsInside(y, height);
      if (!inside || !whole_lines) std::fill_n(&pixels[row * side], side, kZeros.data());
      if (!inside || columns.size() <= 0) continue;
      const float* pixel =
          FloatInput(call, 0) +
          ((corner.item * height.input + y) * width.input + left + columns.begin * width.dilation) * channels;
      for (int64_t column = columns.begin; column < columns.end; ++column, pixel += width.dilation * channels)
        pixels[row * side + column] = pixel;
    }
    transforms_.input(pixels.data(), shape_.input_channels, planes, plane_stride);
  }

  void WritePatch(const Call& call, const Finish& finish, const Corner& corner, Range channels,
                  const float* planes, int64_t plane_stride, std::byte* scratch) const {
    const auto& [batch, height, width] = shape_.window;
    const int64_t pixel = (corner.item * height.output + corner.y) * width.output + corner.x;
    const int64_t offset = pixel * shape_.output_channels + channels.begin;
    const WinogradPatch patch = {
        .output = FloatOutput(call) + offset,
        .row_stride = height.dilation * width.output * shape_.output_channels,
        .pixel_stride = width.dilation * shape_.output_channels,
        .rows = PositionsWithin(height, corner.y, geometry_.size, height.output).size(),
        .columns = PositionsWithin(width, corner.x, geometry_.size, width.output).size(),
        .channels = channels.size(),
        .finish = finish.At(offset, channels.begin)};
    transforms_.output(planes, plane_stride, patch);
    for (int64_t r = 0; width.dilation > 1 && r < patch.rows; ++r) {
      for (int64_t c = 0; c < patch.columns; ++c) {
        const int64_t first = pixel + r * height.dilation * width.output + c * width.dilation;
        program_.Apply(call, {first, first + 1}, channels, scratch);
      }
    }
  }

  // Without dilation across, the neighbours in a row of patches have whole stretches of lines.
  void FinishLines(const Call& call, Range patches, Range channels, std::byte* scratch) const {
    const WindowAxis& height = shape_.window.height;
    const int64_t width = shape_.window.width.output;
    ForEachLine(patches, geometry_.across, [&](int64_t row, Range part) {
      const Corner corner = CornerOf(row * geometry_.across);
      for (int64_t r = 0, y = corner.y; r < geometry_.size && y < height.output; ++r, y += height.dilation) {
        const int64_t line = (corner.item * height.output + y) * width;
        program_.Apply(
            call, {line + part.begin * geometry_.size, line + std::min(part.end * geometry_.size, width)},
            channels, scratch);
      }
    });
  }

  const Loops& loops_;
  const WinogradLoops& transforms_;
  ConvShape shape_;
  Geometry geometry_;
  int64_t plane_size_;
  bool shallow_;  // The weights stay in L2.
  PackedWeightsPtr weights_;
  const float* packed_;
  Program program_;
};

}  // namespace

Form ChooseWinograd(const Loops& loops, ConvShape shape) {
  auto& [batch, height, width] = shape.window;
  const auto fits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation <= kMaxDilation;
  };
  if (!fits(height) || !fits(width) || shape.groups != 1 || shape.input_channels < 16 ||
      shape.input_channels > std::ssize(kZeros)) {
    return Form::kPanels;
  }
  // Without a hint, expect one image of middling size. Past a point, larger sizes change nothing.
  constexpr int64_t kLarge = 4096;
  batch = std::clamp<int64_t>(batch, 1, kLarge);
  for (int64_t* size : {&height.output, &width.output}) *size = *size <= 0 ? 14 : std::min(*size, kLarge);
  const auto pixels = static_cast<double>(batch * height.output * width.output);
  Form best = Form::kPanels;
  double least = 0.8 * Cost(loops, shape, pixels, 9, 0);  // A small gain is not worth the memory.
  for (const Form form : {Form::kWinograd2, Form::kWinograd4}) {
    const Geometry geometry(shape, form);
    const auto patches = static_cast<double>(batch * geometry.down * geometry.across);
    const double cost = Cost(loops, shape, patches, static_cast<double>(geometry.planes), 10);
    // With few patches at a time, the weights would be read again too often.
    if (geometry.chunk < 2 * kTileRows || cost >= least) continue;
    best = form;
    least = cost;
  }
  return best;
}

// One packed matrix [input, output] per plane.
PackedWeightsPtr PackWinogradConv(const Loops& loops, const void* weights, const ConvShape& shape, Form form,
                                  Workers& workers) {
  constexpr int64_t kTaps = 9;
  constexpr int64_t kInputsAtOnce = 16;
  const int64_t k = shape.input_channels;
  const int64_t plane_size = PackedSize(loops, k, shape.output_channels);
  const int64_t planes = Geometry(shape, form).planes;
  auto packed = NewWeights(loops, shape, form, planes * plane_size);
  const StridedMatrix all = DenseMatrix(weights, k * kTaps, shape.output_channels, /*transposed=*/true);
  ForEachPanel(loops, workers, 1, k * planes, shape.output_channels, [&](int64_t, Range columns) {
    std::array<float, kTaps * kInputsAtOnce * kBlockChannels> taps;
    for (int64_t first = 0; first < k; first += kInputsAtOnce) {
      const int64_t inputs = std::min(kInputsAtOnce, k - first);
      PackPanel(loops, all.From(first * kTaps, columns.begin), inputs * kTaps, columns.size(), taps.data());
      TransformsFor(loops, form)
          .weights(taps.data(), inputs, RoundUp(columns.size(), loops.lanes),
                   packed->data() + columns.begin * k + PackedSize(loops, first, columns.size()), plane_size);
    }
  });
  return packed;
}

KernelPtr MakeWinogradConv(const Loops& loops, const ConvShape& shape, PackedWeightsPtr weights,
                           const Epilogue& epilogue) {
  return std::make_unique<WinogradConv>(loops, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
