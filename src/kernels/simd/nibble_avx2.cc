#if defined(__x86_64__)

#include <hwy/base.h>
#include <immintrin.h>

#include <cstring>

#include "kernels/nibble_loops.h"

HWY_PUSH_ATTRIBUTES("avx2,fma")

#include "kernels/simd/nibble-inl.h"

namespace tensorsan::kernels {
namespace {

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
  static constexpr int64_t kLanes = 8;
  static constexpr int kTileRows = 4;
  static constexpr int kTilePanels = 1;

  static Floats MulAdd(Floats a, Floats b, Floats addend) { return _mm256_fmadd_ps(a, b, addend); }
  static Floats LowNibbles(Ints words) { return __builtin_convertvector(words & 15, Floats); }
  static Floats LoadBytes(const std::byte* from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
  }
  static Ints Round(Floats values) { return Ints(_mm256_cvtps_epi32(values)); }
  static void StoreCodes(Ints codes, int8_t* to) {
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(__m256i(codes)), _mm256_extracti128_si256(__m256i(codes), 1));
    const __m128i order = _mm_setr_epi8(0, 4, 8, 12, 2, 6, 10, 14, 0, 0, 0, 0, 0, 0, 0, 0);
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_shuffle_epi8(words, order));
  }

  // Each lane's partner at a distance.
  static Ints Across(Ints values, int32_t distance) {
    return Ints(
        _mm256_permutevar8x32_epi32(__m256i(values), __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} ^ distance)));
  }

  // Eight products of a nibble and a code cannot saturate 16 bits.
  static Ints Dot16(Ints sums, const Ints (&nibbles)[4], const int8_t* codes) {
    __m256i pairs = _mm256_setzero_si256();
    TENSORSAN_EACH(i, 4) {
      int32_t four = 0;
      std::memcpy(&four, codes + 4 * i, sizeof(four));
      pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(__m256i(nibbles[i]), _mm256_set1_epi32(four)));
    }
    return sums + Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
  }
};

using Target = Nibbles<Avx2>;

}  // namespace

constinit const NibbleLoops kAvx2NibbleLoops = {Avx2::kLanes, Target::Multiply, Target::Dequantize,
                                                Target::Round, Target::MultiplyCodes};

}  // namespace tensorsan::kernels

HWY_POP_ATTRIBUTES

#endif
