#pragma once

#include "kernels/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

inline constexpr int64_t kWord = sizeof(float);

inline void CopyRows(const std::byte* from, int64_t from_stride, int64_t rows, int64_t columns, std::byte* to,
                     int64_t to_stride) {
  for (int64_t r = 0; r < rows; ++r) {
    const std::byte* source = from + r * from_stride * kWord;
    std::byte* target = to + r * to_stride * kWord;
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) {
      const Vector value = LoadBytes(source + i * kWord);
      std::memcpy(target + i * kWord, &value.raw, sizeof(value.raw));
    }
    for (; i < columns; ++i) std::memcpy(target + i * kWord, source + i * kWord, kWord);
  }
}

HWY_INLINE void TransposeWords(const std::byte* from, int64_t from_stride, int64_t rows, int64_t columns,
                               std::byte* to, int64_t to_stride) {
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = 0; r < rows; ++r) {
      std::memcpy(to + (c * to_stride + r) * kWord, from + (r * from_stride + c) * kWord, kWord);
    }
  }
}

HWY_INLINE void Transpose4x4(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride) {
#if HWY_TARGET == HWY_SCALAR
  TransposeWords(from, from_stride, 4, 4, to, to_stride);
#else
  const hn::Full128<uint32_t> words;
  const hn::Full128<uint64_t> pairs;
  hn::Vec128<uint32_t> rows[4];
  TENSORSAN_UNROLL
  for (int r = 0; r < 4; ++r) std::memcpy(&rows[r].raw, from + r * from_stride * kWord, 4 * kWord);
  const auto top_left = hn::BitCast(pairs, hn::InterleaveLower(words, rows[0], rows[1]));
  const auto top_right = hn::BitCast(pairs, hn::InterleaveUpper(words, rows[0], rows[1]));
  const auto bottom_left = hn::BitCast(pairs, hn::InterleaveLower(words, rows[2], rows[3]));
  const auto bottom_right = hn::BitCast(pairs, hn::InterleaveUpper(words, rows[2], rows[3]));
  const hn::Vec128<uint64_t> columns[4] = {hn::InterleaveLower(pairs, top_left, bottom_left),
                                           hn::InterleaveUpper(pairs, top_left, bottom_left),
                                           hn::InterleaveLower(pairs, top_right, bottom_right),
                                           hn::InterleaveUpper(pairs, top_right, bottom_right)};
  TENSORSAN_UNROLL
  for (int c = 0; c < 4; ++c) std::memcpy(to + c * to_stride * kWord, &columns[c].raw, 4 * kWord);
#endif
}

// Three planes become pixels of three colours. Returns how many columns that has done.
HWY_INLINE int64_t InterleaveColours(const std::byte* from, int64_t from_stride, int64_t columns,
                                     std::byte* to) {
  int64_t c = 0;
  for (; c + kLanes <= columns; c += kLanes) {
    const auto plane = [&](int64_t row) { return from + (row * from_stride + c) * kWord; };
    HWY_ALIGN float pixels[3 * kLanes];
    hn::StoreInterleaved3(LoadBytes(plane(0)), LoadBytes(plane(1)), LoadBytes(plane(2)), kFloats, pixels);
    std::memcpy(to + 3 * c * kWord, pixels, sizeof(pixels));
  }
  return c;
}

// In bands of 16 rows, so that each cache line of the target is written at one go.
inline void Transpose(const std::byte* from, int64_t from_stride, int64_t rows, int64_t columns,
                      std::byte* to, int64_t to_stride) {
  constexpr int64_t kBand = 16;
  if (rows == 3 && to_stride == 3) {
    const int64_t done = InterleaveColours(from, from_stride, columns, to);
    return TransposeWords(from + done * kWord, from_stride, rows, columns - done, to + 3 * done * kWord,
                          to_stride);
  }
  for (int64_t band = 0; band < rows; band += kBand) {
    const int64_t end = std::min(band + kBand, rows);
    for (int64_t c = 0; c < columns; c += 4) {
      for (int64_t r = band; r < end; r += 4) {
        const std::byte* source = from + (r * from_stride + c) * kWord;
        std::byte* target = to + (c * to_stride + r) * kWord;
        if (r + 4 <= end && c + 4 <= columns) {
          Transpose4x4(source, from_stride, target, to_stride);
        } else {
          TransposeWords(source, from_stride, std::min<int64_t>(4, end - r),
                         std::min<int64_t>(4, columns - c), target, to_stride);
        }
      }
    }
  }
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
