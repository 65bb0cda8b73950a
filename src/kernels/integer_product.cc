#include <algorithm>
#include <cstring>
#include <limits>

#include "base/float_flags.h"
#include "kernels/integer_lines.h"
#include "kernels/integer_packing.h"
#include "kernels/integer_tail.h"
#include "kernels/integer_terms.h"
#include "kernels/packing.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kBlockPanels = 16;
constexpr int64_t kBlockBytes = 192 << 10;  // Of weights. They stay in L2, and stream past a few rows.
constexpr int64_t kRowBytes = 384 << 10;
constexpr int64_t kFewRowBytes = 4 << 10;
constexpr int64_t kMostBlockRows = 1536;
constexpr int64_t kTailRows = 12;  // A multiple of each tile's height.

// A worker's scratch.
struct Desk {
  std::array<std::byte, IntegerTail::kScratchBytes> tail;
  std::array<PanelTerms, kBlockPanels> terms;
  std::array<int32_t, kMostBlockRows> row_sums;
  union {
    alignas(64) std::array<uint8_t, kRowBytes + kCacheLine> rows;
    struct {
      std::array<int32_t, kBlockPanels * kMaxDepthwiseTaps * kWidestIntegerPanel> weights;
      std::array<const uint8_t*, kTailRows * kMaxDepthwiseTaps> taps;
    } depthwise;
  };
};
static_assert(sizeof(Desk) <= kWorkerScratchBytes && kRowBytes >= kTailRows * kMaxIntegerDepth);
static_assert(kTailRows * kWidestIntegerPanel <= Program::kTileElements);

// An output pixel. Its coordinates are those of its window's first tap.
class Cursor {
 public:
  Cursor(const Window& window, int64_t pixel)
      : window_(window),
        column_(pixel % window.width.output),
        line_(pixel / window.width.output % window.height.output),
        image_(pixel / window.width.output / window.height.output) {}

  int64_t x() const { return column_ * window_.width.stride - window_.width.pad_before; }
  int64_t y() const { return line_ * window_.height.stride - window_.height.pad_before; }
  int64_t PixelAt(int64_t y, int64_t x) const {
    return (image_ * window_.height.input + y) * window_.width.input + x;
  }

  // How many pixels of the line, from this one on, have windows that end within the input.
  int64_t WholeAhead() const {
    const WindowAxis& width = window_.width;
    const int64_t room = width.input - 1 - x() - (width.kernel - 1) * width.dilation;
    return std::min(room / width.stride + 1, width.output - column_);
  }

  // Within the line.
  void Skip(int64_t pixels) { column_ += pixels; }

  void Advance() {
    if (++column_ < window_.width.output) return;
    column_ = 0;
    if (++line_ < window_.height.output) return;
    line_ = 0;
    ++image_;
  }

 private:
  const Window& window_;
  int64_t column_;
  int64_t line_;
  int64_t image_;
};

bool IsInside(int64_t position, const WindowAxis& axis) { return position >= 0 && position < axis.input; }

bool IsPointwise(const WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.output == axis.input;
}

// Short runs, as of a first layer's colours, are not worth a call.
void CopyRuns(const uint8_t* from, int64_t stride, int64_t runs, int64_t length, uint8_t* to,
              int64_t to_stride) {
  const auto in_two = [&]<size_t kSize>() {
    for (int64_t run = 0; run < runs; ++run, from += stride, to += to_stride) {
      std::memcpy(to, from, kSize);
      std::memcpy(to + length - kSize, from + length - kSize, kSize);
    }
  };
  if (length >= 16 && length <= 32) return in_two.operator()<16>();
  if (length >= 8 && length < 16) return in_two.operator()<8>();
  for (int64_t run = 0; run < runs; ++run) std::memcpy(to + run * to_stride, from + run * stride, length);
}

bool IsWhollyInside(int64_t first, const WindowAxis& axis) {
  return first >= 0 && first + (axis.kernel - 1) * axis.dilation < axis.input;
}

class IntegerProduct final : public Kernel {
 public:
  IntegerProduct(Isa isa, const IntegerProductShape& shape, PackedWeightsPtr weights,
                 const CodedEpilogue& epilogue)
      : loops_(IntegerLoopsFor(isa)),
        shape_(shape),
        layout_(loops_, shape.conv),
        weights_(std::move(weights)),
        packed_(reinterpret_cast<const std::byte*>(weights_->DataFor(LoopsFor(isa), layout_.floats()))),
        dot_(HasVnni(isa) && !shape.without_vnni ? Dot::kVnni
             : packed_[0] == std::byte{0}        ? Dot::kPairs
                                                 : Dot::kHalves),
        tail_(isa, epilogue, shape.output, /*has_product=*/true),
        is_pointwise_(IsPointwise(window().height) && IsPointwise(window().width) &&
                      layout_.depth == layout_.padded_depth),
        reads_in_place_(is_pointwise_ && !shape.signed_data) {
    Expect(!layout_.is_depthwise || layout_.taps <= kMaxDepthwiseTaps, "a depthwise window is too large");
    const auto& [batch, height, width] = window();
    if (!layout_.is_depthwise || !IsWhollyInside(0, height) || !IsWhollyInside(0, width)) return;
    for (int64_t down = 0; down < height.kernel; ++down) {
      for (int64_t across = 0; across < width.kernel; ++across)
        tap_offsets_.push_back((down * height.dilation * width.input + across * width.dilation) *
                               layout_.columns);
    }
  }

  std::string_view name() const override {
    constexpr std::array<std::string_view, 3> kNames = {"int8-vnni", "int8-pairs", "int8-halves"};
    return layout_.is_depthwise ? "int8-depthwise" : kNames[static_cast<size_t>(dot_)];
  }

  // A depthwise window reads its padding from there.
  size_t scratch_bytes() const override { return layout_.is_depthwise ? layout_.columns : 0; }

  void Run(const Call& call) const override {
    if (tail_.rows() == 0) return;
    if (layout_.is_depthwise) std::memset(call.scratch, StoredZero(call), layout_.columns);
    const int64_t strips = CeilDivide(tail_.rows(), loops_.tile_rows[0]);
    const int64_t panels = CeilDivide(layout_.columns, loops_.panel_width);
    const Split split = ChooseSplit(call.workers, strips, panels);
    IntegerTail::Notes notes;
    call.workers.For(layout_.groups * split.rows * split.columns, [&](int64_t task, std::byte* scratch) {
      const auto scaled = [](Range range, int64_t unit, int64_t limit) {
        return Range{range.begin * unit, std::min(range.end * unit, limit)};
      };
      const Task work = {call, *reinterpret_cast<Desk*>(scratch), notes, task / split.rows / split.columns};
      const Range rows =
          scaled(Share(strips, split.rows, task % split.rows), loops_.tile_rows[0], tail_.rows());
      const Range columns = scaled(Share(panels, split.columns, task / split.rows % split.columns),
                                   loops_.panel_width, layout_.columns);
      layout_.is_depthwise ? Slide(work, rows, columns) : Multiply(work, rows, columns);
    });
    tail_.Finish(call, notes);
  }

 private:
  struct Split {
    int64_t rows = 1;
    int64_t columns = 1;
  };

  struct Task {
    const Call& call;
    Desk& desk;
    IntegerTail::Notes& notes;
    int64_t group;
  };

  const Window& window() const { return shape_.conv.window; }

  // Each part of the rows reads all the weights, and each part of the columns all the rows.
  Split ChooseSplit(const Workers& workers, int64_t strips, int64_t panels) const {
    const double per_output = static_cast<double>(layout_.depth) / static_cast<double>(loops_.lanes) /
                              (layout_.is_depthwise ? 0.5 : 8);
    const auto outputs = static_cast<double>(std::max<int64_t>(tail_.rows(), kTailRows) * tail_.columns());
    const int64_t tasks =
        CeilDivide(TaskCount(workers, outputs * (per_output + tail_.cycles_per_element())), layout_.groups);
    const int64_t row_cost = tail_.rows() * (reads_in_place_ ? 1 : 4);
    Split split;
    while (split.rows * split.columns < tasks && (split.rows < strips || split.columns < panels)) {
      const bool prefers_rows =
          layout_.is_depthwise || split.rows * layout_.columns <= split.columns * row_cost;
      if (split.columns == panels || (split.rows < strips && prefers_rows)) {
        split.rows = std::min(2 * split.rows, strips);
      } else {
        split.columns = std::min(2 * split.columns, panels);
      }
    }
    return split;
  }

  bool FindTerms(const Task& task, Range columns) const {
    const int64_t first = task.group * layout_.columns;
    return FindPanelTerms(task.call, shape_, packed_, loops_.panel_width,
                          {first + columns.begin, first + columns.end}, task.desk.terms.data());
  }

  // Copies each pixel's window into a row of unsigned codes.
  void GatherRows(const Task& task, Range pixels, int64_t stride) const {
    const Window window = this->window();
    const auto& [batch, height, width] = window;
    const int64_t inputs = layout_.inputs;
    const int64_t channels = shape_.conv.input_channels;
    const int64_t run = width.kernel * inputs;
    const int64_t line_stride =
        IsWhollyInside(0, height) && height.kernel > 1 ? height.dilation * width.input * channels : 0;
    const int64_t spare = layout_.padded_depth - layout_.depth;
    const bool is_contiguous = width.dilation == 1 && inputs == channels;
    const auto* data = static_cast<const uint8_t*>(task.call.inputs[kData]) + task.group * inputs;
    const int32_t flip = FlipOf(shape_.signed_data);
    if (is_pointwise_ && inputs == channels)
      return loops_.flip_codes(data + pixels.begin * channels, pixels.size() * channels, flip,
                               task.desk.rows.data());
    const uint8_t zero = StoredZero(task.call);
    Cursor cursor(window, pixels.begin);
    for (int64_t row = 0; row < pixels.size(); ++row, cursor.Advance()) {
      uint8_t* to = &task.desk.rows[row * stride];
      const int64_t left = cursor.x();
      const bool is_whole = is_contiguous && IsWhollyInside(left, width);
      constexpr std::array<uint8_t, kQuad> kSpare{};
      const bool is_interior = is_whole && IsWhollyInside(cursor.y(), height);
      const int64_t count = is_interior ? std::min(cursor.WholeAhead(), pixels.size() - row) : 1;
      for (int64_t i = 1; spare > 0 && i <= count; ++i)
        std::memcpy(to + i * stride - kQuad, kSpare.data(), kQuad);
      if (is_interior) {
        const uint8_t* from = data + cursor.PixelAt(cursor.y(), left) * channels;
        for (int64_t down = 0; down < height.kernel; ++down)
          CopyRuns(from + down * line_stride, count > 1 ? width.stride * channels : 0, count, run,
                   to + down * run, stride);
        row += count - 1;
        cursor.Skip(count - 1);
        continue;
      }
      for (int64_t down = 0, y = cursor.y(); down < height.kernel; ++down, y += height.dilation, to += run) {
        if (is_whole && IsInside(y, height)) {
          std::memcpy(to, data + cursor.PixelAt(y, left) * channels, run);
          continue;
        }
        for (int64_t across = 0, x = left; across < width.kernel; ++across, x += width.dilation) {
          if (IsInside(y, height) && IsInside(x, width)) {
            std::memcpy(to + across * inputs, data + cursor.PixelAt(y, x) * channels, inputs);
          } else {
            std::memset(to + across * inputs, zero, inputs);
          }
        }
      }
    }
    if (flip != 0)
      loops_.flip_codes(task.desk.rows.data(), pixels.size() * stride, flip, task.desk.rows.data());
  }

  void Multiply(const Task& task, Range rows, Range columns) const {
    const int64_t stride = reads_in_place_ ? shape_.conv.input_channels : layout_.padded_depth;
    const int64_t panel_bytes = loops_.panel_width * layout_.padded_depth;
    const int64_t block_columns =
        std::clamp<int64_t>(kBlockBytes / panel_bytes, 1, kBlockPanels) * loops_.panel_width;
    // If one block has all the weights, few rows at a time lose nothing, and stay in L1.
    const bool is_one_block = columns.size() <= block_columns;
    const int64_t row_bytes = is_one_block ? kFewRowBytes : kRowBytes;
    const int64_t block_rows =
        std::clamp(row_bytes / layout_.padded_depth / kTailRows * kTailRows, kTailRows, kMostBlockRows);
    bool has_zeros = false;
    for (int64_t top = rows.begin; top < rows.end; top += block_rows) {
      const Range pixels = {top, std::min(top + block_rows, rows.end)};
      const uint8_t* a = task.desk.rows.data();
      if (reads_in_place_) {
        a = static_cast<const uint8_t*>(task.call.inputs[kData]) + top * stride + task.group * layout_.inputs;
      } else {
        GatherRows(task, pixels, stride);
      }
      bool has_sums = false;
      for (int64_t left = columns.begin; left < columns.end; left += block_columns) {
        const Range block = {left, std::min(left + block_columns, columns.end)};
        if (!is_one_block || top == rows.begin) has_zeros = FindTerms(task, block);
        for (int64_t row = 0; has_zeros && !has_sums && row < pixels.size(); ++row)
          task.desk.row_sums[row] = loops_.sum_codes(a + row * stride, layout_.depth);
        has_sums |= has_zeros;
        const Range next = {block.end, std::min(block.end + block_columns, columns.end)};
        MultiplyBlock(task, a, stride, pixels, block, has_zeros, next);
      }
    }
  }

  // Meanwhile it prefetches the weights of the `next` columns.
  void MultiplyBlock(const Task& task, const uint8_t* a, int64_t stride, Range pixels, Range columns,
                     bool has_zeros, Range next) const {
    const int64_t width = loops_.panel_width;
    IntegerTile tile = {
        .a_stride = stride,
        .quads = layout_.padded_depth / kQuad,
        .gives_sums = shape_.gives_sums,
        .c_stride = width,
        .prefetch = packed_ + layout_.PanelOffset(task.group, next.size() > 0 ? next.begin : 0)};
    if (next.size() > 0) {
      const int64_t steps =
          CeilDivide(pixels.size(), loops_.tile_rows[0]) * CeilDivide(columns.size(), width) * tile.quads;
      tile.prefetch_step =
          std::min<int64_t>(CeilDivide(next.size() * layout_.padded_depth, steps), kCacheLine);
    }
    const auto& tiles = loops_.tiles[static_cast<size_t>(dot_)];
    const int64_t full_vectors = width / loops_.lanes;
    auto* const results = reinterpret_cast<float*>(task.desk.tail.data());
    const int64_t first_channel = task.group * layout_.columns;
    const bool is_direct = tail_.is_direct();
    bool alarm = false;
    for (int64_t top = 0; top < pixels.size(); top += kTailRows) {
      const int64_t bottom = std::min(top + kTailRows, pixels.size());
      tile.terms = task.desk.terms.data();
      for (int64_t left = columns.begin; left < columns.end; left += width, ++tile.terms) {
        const int64_t right = std::min(left + width, columns.end);
        const int64_t vectors = right - left == width ? full_vectors : CeilDivide(right - left, loops_.lanes);
        tail_.Prefetch(task.call, {pixels.begin + top, pixels.begin + bottom}, first_channel + left);
        tile.b = reinterpret_cast<const int8_t*>(packed_ + layout_.PanelOffset(task.group, left));
        if (dot_ == Dot::kHalves)
          tile.order =
              reinterpret_cast<const uint16_t*>(packed_ + layout_.OrderOffset(task.group, left / width));
        tile.last_columns = right - left - (vectors - 1) * loops_.lanes;
        tile.target = is_direct ? tail_.TargetAt(task.call, pixels.begin + top, first_channel + left, alarm)
                                : CodeTarget();
        for (int64_t row = top, kind = 0; row < bottom; row += loops_.tile_rows[kind]) {
          while (loops_.tile_rows[kind] > bottom - row) ++kind;
          tile.a = a + row * stride;
          tile.row_sums = has_zeros ? &task.desk.row_sums[row] : nullptr;
          tile.c = results + (row - top) * width;
          tiles[kind][vectors - 1](tile);
          tile.prefetch += tile.prefetch_step * tile.quads;
          if (is_direct) tile.target.codes += loops_.tile_rows[kind] * tile.target.stride;
        }
        if (is_direct) continue;
        tail_.Apply(task.call, {pixels.begin + top, pixels.begin + bottom},
                    {first_channel + left, first_channel + right}, width, task.desk.tail.data(), task.notes);
      }
    }
    if (alarm) RaiseFaultFlags(FE_OVERFLOW);
  }

  void FindTaps(const Task& task, Range pixels) const {
    const Window window = this->window();
    const auto& [batch, height, width] = window;
    const int64_t channels = layout_.columns;
    const auto* data = static_cast<const uint8_t*>(task.call.inputs[kData]);
    const auto* padding = reinterpret_cast<const uint8_t*>(task.call.scratch);
    const uint8_t** taps = task.desk.depthwise.taps.data();
    const int64_t* offsets = tap_offsets_.data();
    const int64_t count = layout_.taps;
    Cursor cursor(window, pixels.begin);
    for (int64_t pixel = 0; pixel < pixels.size(); ++pixel, cursor.Advance()) {
      if (IsWhollyInside(cursor.x(), width) && IsWhollyInside(cursor.y(), height)) {
        const uint8_t* first = data + cursor.PixelAt(cursor.y(), cursor.x()) * channels;
#pragma GCC unroll 4
        for (int64_t tap = 0; tap < count; ++tap) *taps++ = first + offsets[tap];
        continue;
      }
      for (int64_t down = 0, y = cursor.y(); down < height.kernel; ++down, y += height.dilation) {
        for (int64_t across = 0, x = cursor.x(); across < width.kernel; ++across, x += width.dilation)
          *taps++ =
              IsInside(y, height) && IsInside(x, width) ? data + cursor.PixelAt(y, x) * channels : padding;
      }
    }
  }

  void WidenTaps(const Task& task, Range columns) const {
    const auto* stored = reinterpret_cast<const int8_t*>(packed_ + layout_.WeightsOffset());
    const int64_t width = loops_.panel_width;
    int32_t* wide = task.desk.depthwise.weights.data();
    const PanelTerms* terms = task.desk.terms.data();
    for (int64_t left = columns.begin; left < columns.end; left += width, ++terms) {
      for (int64_t tap = 0; tap < layout_.taps; ++tap) {
        for (int64_t i = 0; i < width; ++i)
          *wide++ = stored[tap * layout_.columns + std::min(left + i, columns.end - 1)] - terms->zeros[i];
      }
    }
  }

  void Slide(const Task& task, Range rows, Range columns) const {
    const int64_t width = loops_.panel_width;
    DepthwiseTile tile = {.taps = task.desk.depthwise.taps.data(),
                          .tap_count = layout_.taps,
                          .flip = FlipOf(shape_.signed_data),
                          .gives_sums = shape_.gives_sums,
                          .c = reinterpret_cast<float*>(task.desk.tail.data())};
    for (int64_t first = columns.begin; first < columns.end; first += kBlockPanels * width) {
      const Range block = {first, std::min(first + kBlockPanels * width, columns.end)};
      FindTerms(task, block);
      WidenTaps(task, block);
      for (int64_t top = rows.begin; top < rows.end; top += kTailRows) {
        const Range pixels = {top, std::min(top + kTailRows, rows.end)};
        FindTaps(task, pixels);
        tile.pixels = pixels.size();
        tile.terms = task.desk.terms.data();
        tile.weights = task.desk.depthwise.weights.data();
        for (int64_t left = block.begin; left < block.end; left += width) {
          tile.first_channel = left;
          tile.channels = std::min(width, block.end - left);
          loops_.depthwise(tile);
          tail_.Apply(task.call, pixels, {left, left + tile.channels}, width, task.desk.tail.data(),
                      task.notes);
          ++tile.terms;
          tile.weights += layout_.taps * width;
        }
      }
    }
  }

  const IntegerLoops& loops_;
  IntegerProductShape shape_;
  IntegerLayout layout_;
  PackedWeightsPtr weights_;
  const std::byte* packed_;
  Dot dot_;
  IntegerTail tail_;
  bool is_pointwise_;
  bool reads_in_place_;
  std::vector<int64_t> tap_offsets_;  // Of a depthwise window that meets no padding.
};

}  // namespace

KernelPtr MakeIntegerProduct(Isa isa, const IntegerProductShape& shape, PackedWeightsPtr weights,
                             const CodedEpilogue& epilogue) {
  if (KernelPtr lines = MakeIntegerLines(isa, shape, weights, epilogue)) return lines;
  return std::make_unique<IntegerProduct>(isa, shape, std::move(weights), epilogue);
}

}  // namespace tensorsan::kernels
