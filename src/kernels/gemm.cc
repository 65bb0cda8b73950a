#include "kernels/gemm.h"

#include <algorithm>
#include <array>

#include "base/memory.h"
#include "kernels/narrow_loops.h"

namespace tensorsan::kernels {
namespace {

// Two blocks of B, and the rows of A and C that pass them, fit in an L2 of 512 KiB. CPUs with AVX-512 have
// twice that, and a tall A, which comes from beyond L2 for each block, repays blocks of twice the width.
constexpr int64_t kBlockElements = 36 << 10;
constexpr int64_t kTallElements = 640 << 10;
constexpr int64_t kMaxBlockColumns = 512;
constexpr int64_t kMaxTaskTiles = 48;

struct Scratch {
  alignas(kAlignment) std::array<std::byte, Program::kScratchBytes> program;
  std::array<float, kTileRows * kMaxBlockDepth> patch;
  std::array<const float*, kTileRows * kMaxBlockSegments> pointers;
  alignas(kAlignment) std::array<float, 2 * kBlockElements> b;
};
static_assert(sizeof(Scratch) - kBlockElements * sizeof(float) <= kGemmScratchBytes &&
              sizeof(Scratch) <= kWorkerScratchBytes);

// Cuts k into blocks of nearly equal depth. An empty k has one, so that C is still written.
class DepthBlocks {
 public:
  explicit DepthBlocks(const GemmShape& shape) : shape_(shape) {
    if (shape.k() == 0) return;
    parts_ = CeilDivide(shape.length, kMaxBlockDepth);
    part_length_ = parts_ == 1 ? shape.length : RoundUp(CeilDivide(shape.length, parts_), kPartAlignment);
    parts_ = CeilDivide(shape.length, part_length_);
    const int64_t most = parts_ > 1 ? 1 : std::min(kMaxBlockDepth / shape.length, kMaxBlockSegments);
    groups_ = CeilDivide(shape.segments, most);
  }

  int64_t count() const { return groups_ * parts_; }
  int64_t greatest_depth() const { return CeilDivide(shape_.segments, groups_) * part_length_; }

  DepthBlock operator[](int64_t index) const {
    if (shape_.k() == 0) return {};
    const int64_t begin = index % parts_ * part_length_;
    return {Share(shape_.segments, groups_, index / parts_),
            {begin, std::min(begin + part_length_, shape_.length)}};
  }

 private:
  static constexpr int64_t kPartAlignment = kCacheLine / sizeof(float);
  static_assert(kMaxBlockDepth % kPartAlignment == 0);

  GemmShape shape_;
  int64_t groups_ = 1;
  int64_t parts_ = 1;
  int64_t part_length_ = 0;
};

bool OutgrowsL2(const GemmShape& shape) {
  return shape.m >= 64 * kTileRows && shape.m * (shape.length + shape.n) >= kTallElements;
}

bool IsTall(const Loops& loops, const GemmShape& shape) { return loops.lanes >= 16 && OutgrowsL2(shape); }

int64_t PanelsPerBlock(const Loops& loops, const GemmShape& shape, const DepthBlocks& blocks) {
  const int64_t columns =
      (IsTall(loops, shape) ? 2 : 1) * kBlockElements / std::max<int64_t>(blocks.greatest_depth(), 1);
  return std::min(columns, kMaxBlockColumns) / loops.panel_width;
}

int64_t ElementBytes(const GemmOperands& operands) {
  return operands.narrow != nullptr ? sizeof(uint16_t) : sizeof(float);
}

const void* PackedAt(const GemmOperands& operands, int64_t element) {
  return reinterpret_cast<const std::byte*>(operands.packed_b) + element * ElementBytes(operands);
}

// One block of B, times the rows of a task.
class BlockProduct {
 public:
  BlockProduct(const Loops& loops, const GemmShape& shape, const GemmOperands& operands,
               const DepthBlock& block, Range columns, Scratch& scratch)
      : loops_(loops),
        shape_(shape),
        operands_(operands),
        block_(block),
        columns_(columns),
        scratch_(scratch),
        start_(block.segments.begin * shape.length + block.part.begin),
        depth_(block.segments.size() * block.part.size()),
        widens_in_registers_(operands.narrow != nullptr && shape.m <= kNarrowTileRows &&
                             shape.segments == 1 && depth_ > 0),
        reads_scratch_(operands.packed_b == nullptr ||
                       (operands.narrow != nullptr && !widens_in_registers_)) {}

  // `next` is where the following block starts in the first of its panels, or null.
  void Run(Range tiles, const void* next) const {
    if (reads_scratch_) Pack();
    const bool last = start_ + depth_ == shape_.k();
    const Program* program = last ? operands_.program : nullptr;
    const Finish finish = program != nullptr ? program->BindFinish(*operands_.call)
                          : last             ? operands_.finish
                                             : Finish{};
    // Each tile of rows prefetches its share of each panel.
    const int64_t row_bytes = loops_.panel_width * ElementBytes(operands_);
    const int64_t step =
        next == nullptr ? 0 : std::min<int64_t>(CeilDivide(row_bytes, tiles.size()), kCacheLine);
    // With nothing to fetch, it must still name a page in use. On Zen 1, each prefetch from one that was
    // never touched walks the page tables.
    const auto* prefetch = static_cast<const std::byte*>(next == nullptr ? &scratch_.pointers : next);

    const int64_t tile_count = CeilDivide(shape_.m, kTileRows);
    for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
      const Range rows = Share(shape_.m, tile_count, tile);
      if (depth_ > 0) operands_.a(rows, block_, scratch_.pointers.data(), scratch_.patch.data());
      MultiplyRows(rows, finish, prefetch, step);
      prefetch += step * depth_;
      if (program == nullptr) continue;
      program->Apply(*operands_.call, Shift(rows, operands_.first_row),
                     Shift(columns_, operands_.first_column), scratch_.program.data());
    }
  }

  const void* following_in_depth() const {
    return PackedAt(operands_, columns_.begin * shape_.k() + (start_ + depth_) * loops_.panel_width);
  }

 private:
  static Range Shift(Range range, int64_t offset) { return {range.begin + offset, range.end + offset}; }

  // The block's part of the packed panel that starts at `column`.
  template <typename T>
  const T* Panel(int64_t column, int64_t width) const {
    return reinterpret_cast<const T*>(operands_.packed_b) + column * shape_.k() + start_ * width;
  }

  void Pack() const {
    if (depth_ == 0) return;
    for (int64_t column = columns_.begin; column < columns_.end; column += loops_.panel_width) {
      const int64_t columns = std::min(loops_.panel_width, columns_.end - column);
      float* panel = scratch_.b.data() + (column - columns_.begin) * depth_;
      if (operands_.narrow != nullptr) {
        const int64_t width = RoundUp(columns, loops_.lanes);
        operands_.narrow->widen(Panel<uint16_t>(column, width), depth_ * width, panel);
      } else {
        PackPanel(loops_, operands_.b.From(start_, column), depth_, columns, panel);
      }
    }
  }

  void MultiplyRows(Range rows, const Finish& finish, const std::byte* prefetch, int64_t step) const {
    const int64_t width = loops_.panel_width;
    const int64_t stride = operands_.c_stride;
    const int64_t origin = (operands_.first_row + rows.begin) * stride + operands_.first_column;
    const int64_t panel_bytes = step == 0 ? 0 : width * shape_.k() * ElementBytes(operands_);
    const auto& kernels = loops_.gemm[rows.size() - 1];
    const int64_t full_vectors = width / loops_.lanes;
    GemmTile tile = {.a = scratch_.pointers.data(),
                     .segments = block_.segments.size(),
                     .length = block_.part.size(),
                     .c_stride = stride,
                     .accumulate = start_ > 0 || operands_.accumulate,
                     .prefetch = prefetch,
                     .prefetch_step = step,
                     .tall = IsTall(loops_, shape_)};
    for (int64_t column = columns_.begin; column < columns_.end;
         column += width, tile.prefetch += panel_bytes) {
      tile.columns = std::min(width, columns_.end - column);
      const int64_t vectors = tile.columns == width ? full_vectors : CeilDivide(tile.columns, loops_.lanes);
      tile.c = operands_.c + rows.begin * stride + column;
      tile.finish = finish.At(origin + column, operands_.first_column + column);
      if (widens_in_registers_) {
        operands_.narrow->gemm[rows.size() - 1][vectors - 1](tile,
                                                             Panel<uint16_t>(column, vectors * loops_.lanes));
        continue;
      }
      tile.b = reads_scratch_ ? scratch_.b.data() + (column - columns_.begin) * depth_
                              : Panel<float>(column, vectors * loops_.lanes);
      kernels[vectors - 1](tile);
    }
  }

  const Loops& loops_;
  const GemmShape& shape_;
  const GemmOperands& operands_;
  DepthBlock block_;
  Range columns_;
  Scratch& scratch_;
  int64_t start_;
  int64_t depth_;
  bool widens_in_registers_;
  bool reads_scratch_;
};

// How a product is cut into tasks.
struct Grid {
  int64_t tiles;
  int64_t panels;
  int64_t row_parts;
  int64_t column_parts;
  // Consecutive tasks share a part of the larger operand, so that each worker reads only its share of that
  // one.
  bool rows_outermost;

  int64_t size() const { return row_parts * column_parts; }
};

Grid PlanGrid(const Loops& loops, const Workers& workers, int64_t products, const GemmShape& shape) {
  const int64_t tiles = CeilDivide(shape.m, kTileRows);
  const int64_t panels = CeilDivide(shape.n, loops.panel_width);
  Grid grid = {tiles, panels, CeilDivide(tiles, (OutgrowsL2(shape) ? 4 : 1) * kMaxTaskTiles),
               CeilDivide(panels, PanelsPerBlock(loops, shape, DepthBlocks(shape))), shape.m > shape.n};
  // A tile with few rows is bound by the loads of B, and takes about as long as a full one.
  const double cycles = static_cast<double>(products * tiles * panels) * static_cast<double>(shape.k() + 8) *
                        kTileRows * static_cast<double>(loops.panel_width) /
                        static_cast<double>(2 * loops.lanes);
  const int64_t wanted = TaskCount(workers, cycles);
  const auto unbalanced = [&] {
    const int64_t count = products * grid.size();
    return count < wanted || (wanted >= workers.size() && count < 4 * wanted && count % workers.size() != 0);
  };
  while (unbalanced() && grid.size() < tiles * panels) {
    // Square tasks read the least.
    const bool taller = shape.m * grid.column_parts > shape.n * grid.row_parts;
    const bool split_rows = grid.column_parts == panels || (taller && grid.row_parts < tiles);
    ++(split_rows ? grid.row_parts : grid.column_parts);
  }
  return grid;
}

GemmTask TaskAt(const Loops& loops, const GemmShape& shape, const Grid& grid, int64_t index) {
  const int64_t cell = index % grid.size();
  const int64_t row = grid.rows_outermost ? cell / grid.column_parts : cell % grid.row_parts;
  const int64_t column = grid.rows_outermost ? cell % grid.column_parts : cell / grid.row_parts;
  const Range panels = Share(grid.panels, grid.column_parts, column);
  return {index / grid.size(),
          Share(grid.tiles, grid.row_parts, row),
          {panels.begin * loops.panel_width, std::min(panels.end * loops.panel_width, shape.n)}};
}

}  // namespace

void Multiply(const Loops& loops, const GemmShape& shape, const GemmOperands& operands, const GemmTask& task,
              std::byte* scratch) {
  const DepthBlocks blocks(shape);
  const int64_t width = PanelsPerBlock(loops, shape, blocks) * loops.panel_width;
  for (int64_t column = task.columns.begin; column < task.columns.end; column += width) {
    const Range columns = {column, std::min(column + width, task.columns.end)};
    for (int64_t i = 0; i < blocks.count(); ++i) {
      const BlockProduct product(loops, shape, operands, blocks[i], columns,
                                 *reinterpret_cast<Scratch*>(scratch));
      const void* next = nullptr;
      // A single tile reads float32 once, in order, and the hardware prefetches that best by itself.
      if (operands.packed_b != nullptr && (task.tiles.size() > 1 || operands.narrow != nullptr)) {
        next = i + 1 < blocks.count()           ? product.following_in_depth()
               : columns.end < task.columns.end ? PackedAt(operands, columns.end * shape.k())
                                                : operands.next_b;
      }
      product.Run(task.tiles, next);
    }
  }
}

void ForEachGemmTask(const Loops& loops, Workers& workers, int64_t products, const GemmShape& shape,
                     FunctionRef<void(const GemmTask&, const GemmTask&, std::byte*)> run) {
  if (products == 0 || shape.m == 0 || shape.n == 0) return;
  const Grid grid = PlanGrid(loops, workers, products, shape);
  const int64_t count = products * grid.size();
  // Very many small products would drown in the cost of a task each.
  const double cycles = static_cast<double>(shape.m * shape.n) * static_cast<double>(shape.k() + 8) /
                        static_cast<double>(loops.lanes * grid.size());
  const auto batch = static_cast<int64_t>(std::max(kLeastCyclesPerTask / (cycles + 100), 1.0));
  workers.For(CeilDivide(count, batch), [&](int64_t index, std::byte* scratch) {
    GemmTask task = TaskAt(loops, shape, grid, index * batch);
    for (int64_t i = index * batch; i < std::min((index + 1) * batch, count); ++i) {
      const GemmTask next = i + 1 < count ? TaskAt(loops, shape, grid, i + 1) : task;
      run(task, next, scratch);
      task = next;
    }
  });
}

}  // namespace tensorsan::kernels
