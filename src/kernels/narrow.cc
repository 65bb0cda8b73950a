#include "kernels/narrow.h"

#include <algorithm>
#include <cstring>

#include "base/float_flags.h"
#include "kernels/narrow_loops.h"
#include "kernels/packing.h"

namespace tensorsan::kernels {
namespace {

constexpr NarrowFormat kFormats[] = {{13, 0x1p-14F, 65504}, {16, 0, 0x1.fep127F}};
constexpr int64_t kBandElements = 1 << 21;

class Widening final : public Kernel {
 public:
  Widening(const NarrowLoops& loops, int64_t count) : loops_(loops), count_(count) {}

  std::string_view name() const override { return "widen"; }

  void Run(const Call& call) const override {
    ForRanges(call.workers, count_, 0.25, [&](Range range, std::byte*) {
      loops_.widen(static_cast<const uint16_t*>(call.inputs[0]) + range.begin, range.size(),
                   FloatOutput(call) + range.begin);
    });
  }

 private:
  const NarrowLoops& loops_;
  int64_t count_;
};

class Shortening final : public Kernel {
 public:
  Shortening(Isa isa, NarrowType type, int64_t count)
      : loops_(LoopsFor(isa)),
        narrow_(NarrowLoopsFor(isa, type)),
        format_(kFormats[static_cast<int>(type)]),
        count_(count) {}

  std::string_view name() const override { return "shorten"; }

  void Run(const Call& call) const override {
    constexpr int64_t kBlock = 2048;
    ForRanges(call.workers, count_, 0.8, [&](Range range, std::byte* scratch) {
      auto* rounded = reinterpret_cast<float*>(scratch);
      for (int64_t first = range.begin; first < range.end; first += kBlock) {
        const int64_t count = std::min(kBlock, range.end - first);
        if (loops_.round(format_, FloatInput(call, 0) + first, count, rounded).overflowed)
          RaiseFaultFlags(FE_OVERFLOW);
        narrow_.shorten(rounded, count, static_cast<uint16_t*>(call.outputs[0]) + first);
      }
    });
  }

 private:
  const Loops& loops_;
  const NarrowLoops& narrow_;
  NarrowFormat format_;
  int64_t count_;
};

// A matrix [k, n] of 16-bit elements that need not be aligned.
struct StoredMatrix {
  const std::byte* data;
  int64_t k;
  int64_t n;
  bool transposed;

  const std::byte* At(int64_t row, int64_t column) const {
    return data + (transposed ? column * k + row : row * n + column) * sizeof(uint16_t);
  }
};

// Some rows of one panel, laid out as packing.h says.
void PackRows(const Loops& loops, const StoredMatrix& source, Range rows, Range columns, uint16_t* packed) {
  constexpr int64_t kRowsInCache = 64;
  const int64_t width = RoundUp(columns.size(), loops.lanes);
  uint16_t* panel = packed + columns.begin * source.k;
  for (int64_t first = rows.begin; first < rows.end; first += kRowsInCache) {
    const int64_t end = std::min(first + kRowsInCache, rows.end);
    for (int64_t c = 0; source.transposed && c < columns.size(); ++c) {
      const std::byte* from = source.At(0, columns.begin + c);
      for (int64_t row = first; row < end; ++row)
        std::memcpy(panel + row * width + c, from + row * sizeof(uint16_t), sizeof(uint16_t));
    }
    for (int64_t row = first; row < end; ++row) {
      uint16_t* line = panel + row * width;
      if (!source.transposed)
        std::memcpy(line, source.At(row, columns.begin), columns.size() * sizeof(uint16_t));
      std::fill(line + columns.size(), line + width, line[columns.size() - 1]);
    }
  }
}

// In bands that are contiguous where the matrix is stored.
void Pack(const Loops& loops, const StoredMatrix& source, uint16_t* packed, Workers& workers,
          FunctionRef<void()> was_read) {
  const int64_t band_rows = source.transposed ? source.k : CeilDivide(kBandElements, source.n);
  const int64_t band_columns =
      source.transposed ? RoundUp(CeilDivide(kBandElements, source.k), loops.panel_width) : source.n;
  for (int64_t row = 0; row < source.k; row += band_rows) {
    const Range rows = {row, std::min(row + band_rows, source.k)};
    for (int64_t column = 0; column < source.n; column += band_columns) {
      ForEachPanel(loops, workers, 1, rows.size(), std::min(band_columns, source.n - column),
                   [&](int64_t, Range part) {
                     PackRows(loops, source, rows, {column + part.begin, column + part.end}, packed);
                   });
      was_read();
    }
  }
}

}  // namespace

const NarrowLoops& NarrowLoopsFor([[maybe_unused]] Isa isa, NarrowType type) {
  const auto index = static_cast<size_t>(type);
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return kAvx512NarrowLoops[index];
  if (isa == Isa::kAvx2) return kAvx2NarrowLoops[index];
#elif defined(__aarch64__)
  if (isa == Isa::kNeon) return kNeonNarrowLoops[index];
#endif
  return kPortableNarrowLoops[index];
}

KernelPtr MakeWidening(Isa isa, NarrowType type, int64_t count) {
  return std::make_unique<Widening>(NarrowLoopsFor(isa, type), count);
}

KernelPtr MakeShortening(Isa isa, NarrowType type, int64_t count) {
  return NarrowLoopsFor(isa, type).shorten != nullptr ? std::make_unique<Shortening>(isa, type, count)
                                                      : nullptr;
}

PackedWeightsPtr PackNarrowWeights(Isa isa, std::span<const WeightColumns> pieces, int64_t k,
                                   bool transpose_b, Workers& workers, FunctionRef<void(size_t)> was_read) {
  const Loops& loops = LoopsFor(isa);
  int64_t n = 0;
  for (const WeightColumns& piece : pieces) {
    Expect(n % loops.panel_width == 0, "joined weights do not fill whole panels");
    n += piece.n;
  }
  auto packed = std::make_shared<PackedWeights>(loops, PackedWeights::Form::kPanels,
                                                CeilDivide(PackedSize(loops, k, n), 2));
  auto* next = reinterpret_cast<uint16_t*>(packed->data());
  for (size_t i = 0; i < pieces.size() && k > 0 && n > 0; next += pieces[i++].n * k) {
    const StoredMatrix source = {static_cast<const std::byte*>(pieces[i].data), k, pieces[i].n, transpose_b};
    Pack(loops, source, next, workers, [&] { was_read(i); });
  }
  return packed;
}

}  // namespace tensorsan::kernels
