#pragma once

#include <cstring>

#include "kernels/nibble_loops.h"

// The loops of nibble_loops.h, on the compiler's vector types: Highway has no byte products. `T` is a target:
//
//   Floats, Ints, kLanes
//   Floats MulAdd(Floats a, Floats b, Floats addend)
//   Floats LowNibbles(Ints)
//   Floats LoadBytes(const std::byte*)
//
// and, for rounded data:
//
//   kTileRows, kTilePanels
//   Ints Round(Floats)
//   void StoreCodes(Ints, int8_t*)
//   Ints Across(Ints, int32_t distance)
//   Ints Dot16(Ints sums, const Ints (&nibbles)[4], const int8_t* codes)
//
// All of it is local to the source file that includes it under its own target pragma.
namespace tensorsan::kernels {
namespace {

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `index`.
#define TENSORSAN_EACH(index, count) \
  _Pragma("GCC unroll 16") for (int index = 0; (index) < (count); ++(index))
// NOLINTEND(bugprone-macro-parentheses)

// A single row is bound by memory, and several streams draw more from it than one.
inline constexpr int kStreams = 4;

template <typename T>
struct Nibbles {
  using Floats = typename T::Floats;
  using Ints = typename T::Ints;
  static constexpr int64_t kLanes = T::kLanes;
  static constexpr int64_t kVectorBytes = sizeof(Floats);
  static constexpr int kLevels = __builtin_ctz(kLanes);

  template <typename Vector>
  [[gnu::always_inline]] static Vector Load(const void* from) {
    Vector value;
    std::memcpy(&value, from, sizeof(value));
    return value;
  }

  [[gnu::always_inline]] static Floats Splat(float value) { return value - Floats{}; }
  [[gnu::always_inline]] static Ints Larger(Ints a, Ints b) { return a > b ? a : b; }

  [[gnu::always_inline]] static Floats ZeroPointsOf(const NibblePanels& b, const std::byte* panel,
                                                    int64_t block) {
    if (b.zero_points == ZeroPoints::kEight) return Splat(8);
    const std::byte* all = panel + b.zero_points_offset;
    return b.zero_points == ZeroPoints::kNibbles ? T::LoadBytes(all + block * kLanes)
                                                 : Load<Floats>(all + block * kVectorBytes);
  }

  // The next tile's weights come from memory meanwhile.
  template <int kPanels>
  [[gnu::always_inline]] static void Prefetch(const NibblePanels& b, const std::byte* now) {
    __builtin_prefetch(now + kPanels * b.panel_bytes, 0, 2);
  }

  template <int kRows, int kPanels>
  [[gnu::always_inline]] static void Store(const NibbleProduct& product, int64_t row, int64_t column,
                                           const Floats (&sums)[kRows][kPanels]) {
    TENSORSAN_EACH(r, kRows) {
      TENSORSAN_EACH(p, kPanels) {
        float* to = product.c + (row + r) * product.c_stride + column + p * kLanes;
        const int64_t left = product.columns - column - p * kLanes;
        const Floats sum = sums[r][p];
        if (p + 1 < kPanels || left >= kLanes) {
          std::memcpy(to, &sum, sizeof(sum));
        } else {
          const Floats last = sum;
          std::memcpy(to, &last, left * sizeof(float));
        }
      }
    }
  }

  template <int kRows, int kPanels>
  static void FloatTile(const NibbleProduct& product, int64_t row, int64_t column) {
    const NibblePanels b = product.b;
    const int64_t depth = b.block * b.blocks;
    const std::byte* const panel = b.data + column / kLanes * b.panel_bytes;
    const std::byte* next = panel;
    const float* a = product.a + row * depth;
    Floats sums[kRows][kPanels] = {};
    for (int64_t block = 0; block < b.blocks; ++block) {
      const std::byte* const scales = next;
      Floats zeros[kPanels];
      Floats parts[kRows][kPanels] = {};
      TENSORSAN_EACH(p, kPanels) {
        zeros[p] = ZeroPointsOf(b, panel + p * b.panel_bytes, block);
        Prefetch<kPanels>(b, next + p * b.panel_bytes);
      }
      next += kVectorBytes;
      for (int64_t k = 0; k < b.block; k += 8, a += 8, next += kVectorBytes) {
        Ints words[kPanels];
        TENSORSAN_EACH(p, kPanels) {
          words[p] = Load<Ints>(next + p * b.panel_bytes);
          Prefetch<kPanels>(b, next + p * b.panel_bytes);
        }
        TENSORSAN_EACH(j, 8) {
          TENSORSAN_EACH(p, kPanels) {
            const Floats weight = T::LowNibbles(words[p] >> (4 * j)) - zeros[p];
            TENSORSAN_EACH(r, kRows) parts[r][p] = T::MulAdd(weight, Splat(a[r * depth + j]), parts[r][p]);
          }
        }
      }
      TENSORSAN_EACH(p, kPanels) {
        const auto scale = Load<Floats>(scales + p * b.panel_bytes);
        TENSORSAN_EACH(r, kRows) sums[r][p] = T::MulAdd(parts[r][p], scale, sums[r][p]);
      }
    }
    Store(product, row, column, sums);
  }

  template <int kRows, int kPanels>
  static void CodeTile(const NibbleProduct& product, int64_t row, int64_t column) {
    const NibblePanels b = product.b;
    const int64_t depth = b.block * b.blocks;
    const std::byte* const panel = b.data + column / kLanes * b.panel_bytes;
    const std::byte* next = panel;
    const int8_t* codes = product.codes + row * depth;
    const BlockFactors* factors = product.factors + row * b.blocks;
    Floats sums[kRows][kPanels] = {};
    for (int64_t block = 0; block < b.blocks; ++block, ++factors) {
      const std::byte* const scales = next;
      Ints dots[kRows][kPanels] = {};
      next += kVectorBytes;
      for (int64_t k = 0; k < b.block; k += 16, codes += 16, next += 2 * kVectorBytes) {
        TENSORSAN_EACH(p, kPanels) {
          Ints nibbles[4];
          TENSORSAN_EACH(half, 2) {
            const std::byte* word = next + p * b.panel_bytes + half * kVectorBytes;
            if (half == 0 || kVectorBytes >= 64) Prefetch<kPanels>(b, word);
            nibbles[2 * half] = Load<Ints>(word) & 0x0f0f0f0f;
            nibbles[2 * half + 1] = Load<Ints>(word) >> 4 & 0x0f0f0f0f;
          }
          TENSORSAN_EACH(r, kRows) dots[r][p] = T::Dot16(dots[r][p], nibbles, codes + r * depth);
        }
      }
      TENSORSAN_EACH(p, kPanels) {
        Prefetch<kPanels>(b, scales + p * b.panel_bytes);
        const auto scale = Load<Floats>(scales + p * b.panel_bytes);
        const Floats offset = -ZeroPointsOf(b, panel + p * b.panel_bytes, block);
        TENSORSAN_EACH(r, kRows) {
          const BlockFactors& own = factors[r * b.blocks];
          const Floats dot = T::MulAdd(offset, Splat(own.sum), __builtin_convertvector(dots[r][p], Floats));
          sums[r][p] = T::MulAdd(dot, scale * own.step, sums[r][p]);
        }
      }
    }
    Store(product, row, column, sums);
  }

  // Covers the rows from `row` on with tiles of kRows, and those that are left with smaller ones.
  template <bool kCodes, int kRows, int kPanels>
  static void Rows(const NibbleProduct& product, int64_t row, int64_t column) {
    for (; row + kRows <= product.rows; row += kRows) {
      if constexpr (kCodes) {
        CodeTile<kRows, kPanels>(product, row, column);
      } else {
        FloatTile<kRows, kPanels>(product, row, column);
      }
    }
    if constexpr (kRows > 1) Rows<kCodes, kRows / 2, kPanels>(product, row, column);
  }

  template <bool kCodes, int kRows, int kPanels>
  static void Columns(const NibbleProduct& product) {
    int64_t column = 0;
    for (; column + (kPanels - 1) * kLanes < product.columns; column += kPanels * kLanes) {
      const NibblePanels& b = product.b;
      for (int64_t p = 0; p < kPanels; ++p) {
        const std::byte* panel = b.data + (column / kLanes + p) * b.panel_bytes;
        for (int64_t at = b.zero_points_offset; at < b.panel_bytes; at += 64)
          Prefetch<kPanels>(b, panel + at);
      }
      Rows<kCodes, kRows, kPanels>(product, 0, column);
    }
    for (; column < product.columns; column += kLanes) Rows<kCodes, kRows, 1>(product, 0, column);
  }

  static void Multiply(const NibbleProduct& product) {
    product.rows == 1 ? Columns<false, 1, kStreams>(product) : Columns < false, 4,
        kLanes<16 ? 1 : 2>(product);
  }

  static void MultiplyCodes(const NibbleProduct& product) {
    product.rows == 1 ? Columns<true, 1, kStreams>(product)
                      : Columns<true, T::kTileRows, T::kTilePanels>(product);
  }

  static void Dequantize(const NibblePanels& b, int64_t first, int64_t count, float* to, int64_t stride) {
    const int64_t block_bytes = (1 + b.block / 8) * kVectorBytes;
    int64_t block = first / b.block;
    for (int64_t k = first % b.block; count > 0; ++block, k = 0) {
      const std::byte* const scales = b.data + block * block_bytes;
      const auto scale = Load<Floats>(scales);
      const Floats zeros = ZeroPointsOf(b, b.data, block);
      for (; k < b.block && count > 0; k += 8, count -= 8, to += 8 * stride) {
        const auto word = Load<Ints>(scales + (1 + k / 8) * kVectorBytes);
        TENSORSAN_EACH(j, 8) {
          const Floats weight = (T::LowNibbles(word >> (4 * j)) - zeros) * scale;
          std::memcpy(to + j * stride, &weight, sizeof(weight));
        }
      }
    }
  }

  // The bits of magnitudes are in their order, with infinity and NaN last, and comparing them raises no flag.
  static bool Round(const float* a, int64_t block, int64_t blocks, int8_t* codes, BlockFactors* factors) {
    for (; blocks > 0; --blocks, a += block, codes += block, ++factors) {
      Ints largest = Ints{} + __builtin_bit_cast(int32_t, kLeastBlockPeak);
      for (int64_t k = 0; k < block; k += kLanes) largest = Larger(largest, Load<Ints>(a + k) & 0x7fffffff);
      TENSORSAN_EACH(level, kLevels) largest = Larger(largest, T::Across(largest, 1 << level));
      const int32_t bits = largest[0];
      if (bits >= 0x7f800000) return false;
      const auto peak = __builtin_bit_cast(float, bits);
      Ints sum = {};
      for (int64_t k = 0; k < block; k += kLanes) {
        const Ints rounded = T::Round(Load<Floats>(a + k) * (127 / peak));
        T::StoreCodes(rounded, codes + k);
        sum += rounded;
      }
      TENSORSAN_EACH(level, kLevels) sum += T::Across(sum, 1 << level);
      *factors = {peak / 127, static_cast<float>(sum[0])};
    }
    return true;
  }
};

}  // namespace
}  // namespace tensorsan::kernels
