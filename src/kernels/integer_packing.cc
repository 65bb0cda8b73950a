#include "kernels/integer_packing.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "kernels/packing.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kRun = 16;  // Loops of a fixed length become vector code.

struct ColumnFacts {
  int32_t sum = 0;
  bool can_saturate = false;
};

// `length` is a multiple of kRun. Codes reach 255, so a pair of weights of one sign must not pass 128.
ColumnFacts Survey(const int8_t* column, int64_t length) {
  int32_t sum = 0;
  int32_t beyond = 0;
  for (const int8_t* run = column; run < column + length; run += kRun) {
    for (int64_t i = 0; i < kRun; i += 2) {
      const int32_t pair = run[i] + run[i + 1];
      sum += pair;
      beyond |= (128 - pair) | (128 + pair);
    }
  }
  return {sum, beyond < 0};
}

class Packer {
 public:
  Packer(const IntegerLoops& loops, const void* weights, const IntegerProductShape& shape, std::byte* packed)
      : loops_(loops),
        layout_(loops, shape.conv),
        source_(static_cast<const int8_t*>(weights)),
        by_column_(shape.weights_by_column),
        flip_(static_cast<int8_t>(shape.signed_weights ? 0 : -128)),
        packed_(packed) {}

  void PackDepthwise() const {
    auto* weights = reinterpret_cast<int8_t*>(packed_ + layout_.WeightsOffset());
    for (int64_t channel = 0; channel < layout_.columns; ++channel) {
      sums()[channel] = 0;
      for (int64_t tap = 0; tap < layout_.taps; ++tap) {
        const auto weight = static_cast<int8_t>(source_[channel * layout_.taps + tap] ^ flip_);
        weights[tap * layout_.columns + channel] = weight;
        sums()[channel] += weight;
      }
    }
  }

  // Packs one vector of columns, through rows in `scratch`. Says whether they can saturate.
  bool PackVector(int64_t group, int64_t first, int8_t* scratch) const {
    const int64_t length = RoundUp(layout_.depth, kRun);
    const int64_t count = std::min(loops_.lanes, layout_.columns - first);
    const int64_t channel = group * layout_.columns + first;
    std::memset(scratch, flip_, loops_.lanes * length);
    ReadColumns(channel, count, length, scratch);
    const int8_t flip = flip_;
    for (int8_t* run = scratch; flip != 0 && run < scratch + loops_.lanes * length; run += kRun) {
      for (int64_t i = 0; i < kRun; ++i) run[i] = static_cast<int8_t>(run[i] ^ flip);
    }
    bool can_saturate = false;
    for (int64_t i = 0; i < count; ++i) {
      const ColumnFacts facts = Survey(scratch + i * length, length);
      sums()[channel + i] = facts.sum;
      can_saturate |= facts.can_saturate;
    }
    const int64_t panel = first / loops_.panel_width * loops_.panel_width;
    const int64_t width = std::min(loops_.panel_width, layout_.padded_columns - panel);
    const int64_t lanes = loops_.lanes;
    std::byte* to = packed_ + layout_.PanelOffset(group, panel) + (first - panel) * kQuad;
    for (int64_t k = 0, end = layout_.padded_depth; k < end; k += kQuad, to += width * kQuad) {
      for (int64_t i = 0; i < lanes; ++i) std::memcpy(to + i * kQuad, scratch + i * length + k, kQuad);
    }
    return can_saturate;
  }

  void OrderQuads(int64_t group, int64_t panel) const {
    static_assert(kMaxIntegerDepth / kQuad <= UINT16_MAX);
    const int64_t column = panel * loops_.panel_width;
    const int64_t bytes = std::min(loops_.panel_width, layout_.padded_columns - column) * kQuad;
    const auto* weights = reinterpret_cast<const int8_t*>(packed_ + layout_.PanelOffset(group, column));
    auto* const order = reinterpret_cast<uint16_t*>(packed_ + layout_.OrderOffset(group, panel));
    uint16_t* const end = order + 1 + layout_.padded_depth / kQuad;
    uint16_t *safe = order + 1, *risky = end;
    // Only x86 has the instruction that saturates, and its vectors are whole runs.
    for (uint16_t quad = 0; safe < risky; ++quad, weights += bytes)
      *(bytes % kRun == 0 && Survey(weights, bytes).can_saturate ? --risky : safe++) = quad;
    std::reverse(risky, end);
    order[0] = safe - order - 1;
  }

 private:
  int32_t* sums() const { return reinterpret_cast<int32_t*>(packed_ + IntegerLayout::kSumsOffset); }

  void ReadColumns(int64_t channel, int64_t count, int64_t length, int8_t* rows) const {
    const IntegerLayout layout = layout_;
    if (by_column_) {
      const int8_t* from = source_ + channel;
      for (int64_t k = 0; k < layout.depth; ++k, from += layout.columns) {
        for (int64_t i = 0; i < count; ++i) rows[i * length + k] = from[i];
      }
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int8_t* filter = source_ + (channel + i) * layout.depth;
      int8_t* row = rows + i * length;
      if (layout.taps == 1) std::memcpy(row, filter, layout.depth);
      for (int64_t tap = 0; layout.taps > 1 && tap < layout.taps; ++tap) {
        for (int64_t input = 0; input < layout.inputs; ++input) *row++ = filter[input * layout.taps + tap];
      }
    }
  }

  const IntegerLoops& loops_;
  IntegerLayout layout_;
  const int8_t* source_;
  bool by_column_;
  int8_t flip_;
  std::byte* packed_;
};

}  // namespace

PackedWeightsPtr PackIntegerWeights(Isa isa, const void* weights, const IntegerProductShape& shape,
                                    Workers& workers) {
  const IntegerLoops& loops = IntegerLoopsFor(isa);
  const IntegerLayout layout(loops, shape.conv);
  Expect(layout.depth > 0 && layout.depth <= kMaxIntegerDepth, "an integer product is empty or too deep");
  auto packed = std::make_shared<PackedWeights>(LoopsFor(isa), PackedWeights::Form::kPanels, layout.floats());
  auto* const bytes = reinterpret_cast<std::byte*>(packed->data());
  const Packer packer(loops, weights, shape, bytes);
  std::atomic<bool> can_saturate = false;
  if (layout.is_depthwise) {
    packer.PackDepthwise();
  } else {
    const int64_t vectors = layout.padded_columns / loops.lanes;
    const auto cycles = static_cast<double>(2 * loops.lanes * layout.depth);
    ForRanges(workers, layout.groups * vectors, cycles, [&](Range range, std::byte* scratch) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        if (packer.PackVector(i / vectors, i % vectors * loops.lanes, reinterpret_cast<int8_t*>(scratch)))
          can_saturate = true;
      }
    });
  }
  if (can_saturate) {
    const auto cycles = static_cast<double>(loops.panel_width * layout.depth);
    ForRanges(workers, layout.groups * layout.panels, cycles, [&](Range range, std::byte* /*scratch*/) {
      for (int64_t i = range.begin; i < range.end; ++i)
        packer.OrderQuads(i / layout.panels, i % layout.panels);
    });
  }
  bytes[0] = static_cast<std::byte>(can_saturate.load());
  return packed;
}

}  // namespace tensorsan::kernels
