#include "kernels/nibble_matmul.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>

#include "base/memory.h"
#include "kernels/gemm.h"
#include "kernels/nibble_loops.h"

namespace tensorsan::kernels {
namespace {

// Tasks are cut at multiples of this, which every tile and every panel of floats divides.
constexpr int64_t kGroupColumns = kWidestPanel;

// From here on, it is quicker to dequantise each weight once, and to multiply floats.
constexpr int64_t kLeastRowsToDequantize = 12;

// The rows that pass one tile of weights stay in L2.
constexpr int64_t kMostBandBytes = 256 << 10;

const NibbleLoops& NibbleLoopsFor([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512 && __builtin_cpu_supports("avx512vnni")) return kVnniNibbleLoops;
  if (isa == Isa::kAvx512 || isa == Isa::kAvx2) return kAvx2NibbleLoops;
#endif
  return kPortableNibbleLoops;
}

NibblePanels PanelsOf(const NibbleShape& shape, int64_t lanes) {
  const int64_t blocks = CeilDivide(shape.k, shape.block);
  const int64_t offset = blocks * (1 + shape.block / 8) * lanes * 4;
  const int64_t width =
      shape.zero_points == ZeroPoints::kFloats ? 4 : shape.zero_points == ZeroPoints::kNibbles;
  return {nullptr, shape.block,      blocks, RoundUp(offset + blocks * lanes * width, kCacheLine),
          offset,  shape.zero_points};
}

int64_t PackedFloats(const NibbleShape& shape, int64_t lanes) {
  return CeilDivide(shape.n, lanes) * PanelsOf(shape, lanes).panel_bytes / 4;
}

// Packs one row of B into a lane of a panel.
void PackColumn(const NibblePanels& layout, int64_t lanes, const StoredNibbles& stored, int64_t column,
                std::byte* panel, int64_t lane) {
  const int64_t words = layout.block / 8;
  const std::byte* codes = stored.codes + column * layout.blocks * words * 4;
  std::byte* to = panel + lane * 4;
  std::byte* const zero_points = panel + layout.zero_points_offset;
  for (int64_t block = 0; block < layout.blocks; ++block) {
    const int64_t own = column * layout.blocks + block;
    std::memcpy(to, stored.scales + own * 4, 4);
    to += lanes * 4;
    for (int64_t word = 0; word < words; ++word, codes += 4, to += lanes * 4) std::memcpy(to, codes, 4);
    if (layout.zero_points == ZeroPoints::kFloats) {
      std::memcpy(zero_points + (block * lanes + lane) * 4, stored.zero_points + own * 4, 4);
    } else if (layout.zero_points == ZeroPoints::kNibbles) {
      const std::byte pair = stored.zero_points[column * CeilDivide(layout.blocks, 2) + block / 2];
      zero_points[block * lanes + lane] = pair >> (block % 2 * 4) & std::byte{15};
    }
  }
}

// What NibbleLoops::round does, for the loops on floats.
void RoundInPlace(std::span<float> block) {
  float peak = kLeastBlockPeak;
  for (const float value : block) {
    if (!std::isfinite(value)) return;
    peak = std::max(peak, std::abs(value));
  }
  constexpr float kWithoutFraction = 0x1.8p23F;
  const float factor = 127 / peak;
  for (float& value : block) value = (value * factor + kWithoutFraction - kWithoutFraction) / 127 * peak;
}

class NibbleMatMul final : public Kernel {
 public:
  NibbleMatMul(Isa isa, const Extents& output, const NibbleShape& shape, bool rounds_data,
               PackedWeightsPtr weights, const Epilogue& epilogue)
      : loops_(LoopsFor(isa)),
        nibbles_(NibbleLoopsFor(isa)),
        shape_(shape),
        rounds_data_(rounds_data),
        panels_(PanelsOf(shape, nibbles_.lanes)),
        depth_(panels_.blocks * shape.block),
        program_(loops_, epilogue, output, {.first_input = 1}),
        rows_(program_.rows()) {
    SetWeights(std::move(weights));
  }

  std::string_view name() const override { return uses_codes() ? "matmul-int4-int8" : "matmul-int4"; }

  // A padded or rounded copy of A as floats, and then its factors and its codes.
  size_t scratch_bytes() const override {
    if (!rounds_data_ && !is_padded()) return 0;
    return rows_ * (depth_ * (sizeof(float) + 1) + panels_.blocks * sizeof(BlockFactors));
  }

  void Run(const Call& call) const override {
    NibbleProduct whole{.b = panels_, .a = FloatInput(call, 0), .c = FloatOutput(call), .c_stride = shape_.n};
    if (is_padded()) whole.a = CopyRows(call, false);
    if (uses_codes()) RoundToCodes(call, whole);
    if (rounds_data_ && whole.codes == nullptr) whole.a = CopyRows(call, true);

    const bool has_fast_floats = loops_.lanes >= nibbles_.lanes;
    const bool dequantizes = whole.codes == nullptr && rows_ >= kLeastRowsToDequantize && has_fast_floats;
    const int64_t band_rows =
        std::max<int64_t>(kMostBandBytes / depth_ / (whole.codes != nullptr ? 1 : 2), 96);
    const int64_t bands = CeilDivide(rows_, band_rows);
    const int64_t groups = CeilDivide(shape_.n, kGroupColumns);
    const auto cycles =
        static_cast<double>(depth_ * kGroupColumns) * (0.25 + static_cast<double>(rows_) / bands / 64);
    ForRanges(call.workers, bands * groups, cycles, [&](Range range, std::byte* scratch) {
      ForEachLine(range, groups, [&](int64_t band, Range own) {
        const Range rows = Share(rows_, bands, band);
        const Range columns = {own.begin * kGroupColumns, std::min(own.end * kGroupColumns, shape_.n)};
        const NibbleProduct part = PartOf(whole, rows, columns);
        if (dequantizes) {
          MultiplyDequantized(part, scratch);
        } else {
          (part.codes != nullptr ? nibbles_.multiply_codes : nibbles_.multiply)(part);
        }
        program_.Apply(call, rows, columns, scratch);
      });
    });
  }

  void SetWeights(PackedWeightsPtr weights) {
    weights_ = std::move(weights);
    panels_.data =
        reinterpret_cast<const std::byte*>(weights_->DataFor(loops_, PackedFloats(shape_, nibbles_.lanes)));
  }

 private:
  bool uses_codes() const { return rounds_data_ && nibbles_.round != nullptr; }
  bool is_padded() const { return depth_ != shape_.k; }

  const float* CopyRows(const Call& call, bool rounds) const {
    auto* const copy = reinterpret_cast<float*>(call.scratch);
    ForRanges(call.workers, rows_, static_cast<double>(depth_), [&](Range rows, std::byte*) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const std::span own(copy + row * depth_, depth_);
        std::fill(std::copy_n(FloatInput(call, 0) + row * shape_.k, shape_.k, own.begin()), own.end(), 0.0F);
        for (int64_t k = 0; rounds && k < depth_; k += shape_.block)
          RoundInPlace(own.subspan(k, shape_.block));
      }
    });
    return copy;
  }

  // No code stands for a NaN or an infinity, so data with one is left to the loops on floats.
  void RoundToCodes(const Call& call, NibbleProduct& product) const {
    auto* const factors = reinterpret_cast<BlockFactors*>(call.scratch + rows_ * depth_ * sizeof(float));
    auto* const codes = reinterpret_cast<int8_t*>(factors + rows_ * panels_.blocks);
    std::atomic<bool> is_finite = true;
    ForRanges(call.workers, rows_, static_cast<double>(depth_), [&](Range rows, std::byte*) {
      if (!nibbles_.round(product.a + rows.begin * depth_, shape_.block, rows.size() * panels_.blocks,
                          codes + rows.begin * depth_, factors + rows.begin * panels_.blocks)) {
        is_finite = false;
      }
    });
    if (!is_finite) return;
    product.codes = codes;
    product.factors = factors;
  }

  NibbleProduct PartOf(NibbleProduct part, Range rows, Range columns) const {
    part.b.data += columns.begin / nibbles_.lanes * panels_.panel_bytes;
    part.a += rows.begin * depth_;
    if (part.codes != nullptr) {
      part.codes += rows.begin * depth_;
      part.factors += rows.begin * panels_.blocks;
    }
    part.c += rows.begin * shape_.n + columns.begin;
    part.rows = rows.size();
    part.columns = columns.size();
    return part;
  }

  // A block of weights at a time becomes floats, which stay in L2.
  void MultiplyDequantized(const NibbleProduct& part, std::byte* scratch) const {
    constexpr int64_t kBlockFloats = kMaxBlockDepth * kGroupColumns;
    static_assert(kGemmScratchBytes + 2 * kBlockFloats * sizeof(float) <= kWorkerScratchBytes);
    auto* const packed = reinterpret_cast<float*>(scratch + kGemmScratchBytes);
    const int64_t step = RoundUp(CeilDivide(depth_, CeilDivide(depth_, kMaxBlockDepth)), 16);
    for (int64_t column = 0; column < part.columns; column += kGroupColumns) {
      const int64_t columns = std::min(kGroupColumns, part.columns - column);
      for (int64_t first = 0; first < depth_; first += step) {
        const GemmShape gemm = {.m = part.rows, .n = columns, .length = std::min(step, depth_ - first)};
        NibblePanels source = part.b;
        source.data += column / nibbles_.lanes * source.panel_bytes;
        Dequantize(source, first, gemm, packed, packed + kBlockFloats);
        const DenseRows a = {part.a + first, depth_};
        Multiply(loops_, gemm,
                 {.a = a,
                  .packed_b = packed,
                  .c = part.c + column,
                  .c_stride = part.c_stride,
                  .accumulate = first > 0},
                 WholeProduct(gemm), scratch);
      }
    }
  }

  // Whole panels of floats are written in place, and others are packed from `spare`.
  void Dequantize(NibblePanels source, int64_t first, const GemmShape& gemm, float* packed,
                  float* spare) const {
    const bool in_place = gemm.n == kGroupColumns && loops_.panel_width % nibbles_.lanes == 0;
    const int64_t width = in_place ? loops_.panel_width : kGroupColumns;
    for (int64_t column = 0; column < gemm.n; column += nibbles_.lanes, source.data += source.panel_bytes) {
      float* const to = (in_place ? packed : spare) + column / width * width * gemm.length + column % width;
      nibbles_.dequantize(source, first, gemm.length, to, width);
    }
    for (int64_t column = 0; !in_place && column < gemm.n; column += loops_.panel_width) {
      PackPanel(loops_, DenseMatrix(spare, gemm.length, width, false).From(0, column), gemm.length,
                std::min(loops_.panel_width, gemm.n - column), packed + column * gemm.length);
    }
  }

  const Loops& loops_;
  const NibbleLoops& nibbles_;
  NibbleShape shape_;
  bool rounds_data_;
  NibblePanels panels_;
  int64_t depth_;  // k, in whole blocks.
  Program program_;
  int64_t rows_;
  PackedWeightsPtr weights_;
};

}  // namespace

PackedWeightsPtr PackNibbles(Isa isa, const NibbleShape& shape, const StoredNibbles& stored,
                             Workers& workers) {
  const int64_t lanes = NibbleLoopsFor(isa).lanes;
  const NibblePanels layout = PanelsOf(shape, lanes);
  auto packed = std::make_shared<PackedWeights>(LoopsFor(isa), PackedWeights::Form::kPanels,
                                                PackedFloats(shape, lanes));
  auto* const bytes = reinterpret_cast<std::byte*>(packed->data());
  ForRanges(workers, CeilDivide(shape.n, lanes), static_cast<double>(layout.panel_bytes),
            [&](Range range, std::byte*) {
              for (int64_t column = range.begin * lanes; column < range.end * lanes; ++column) {
                PackColumn(layout, lanes, stored, std::min(column, shape.n - 1),
                           bytes + column / lanes * layout.panel_bytes, column % lanes);
              }
            });
  return packed;
}

KernelPtr MakeNibbleMatMul(Isa isa, const Extents& output, const NibbleShape& shape, bool rounds_data,
                           PackedWeightsPtr weights, const Epilogue& epilogue) {
  return std::make_unique<NibbleMatMul>(isa, output, shape, rounds_data, std::move(weights), epilogue);
}

KernelPtr WithOtherNibbles(const Kernel& kernel, PackedWeightsPtr weights) {
  auto copy = std::make_unique<NibbleMatMul>(dynamic_cast<const NibbleMatMul&>(kernel));
  copy->SetWeights(std::move(weights));
  return copy;
}

}  // namespace tensorsan::kernels
