#if defined(__x86_64__)

#include <hwy/base.h>
#include <immintrin.h>

#include <cstring>

#include "kernels/nibble_loops.h"

HWY_PUSH_ATTRIBUTES("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw,avx512vnni")

#include "kernels/simd/nibble-inl.h"

namespace tensorsan::kernels {
namespace {

// The unmasked forms of some intrinsics start from an undefined vector, of which g++ 12 warns.
struct Vnni {
  using Floats = float __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  static constexpr int64_t kLanes = 16;
  static constexpr int kTileRows = 6;
  static constexpr int kTilePanels = 2;
  static constexpr __mmask16 kAll = 0xffff;

  static Floats MulAdd(Floats a, Floats b, Floats addend) { return _mm512_fmadd_ps(a, b, addend); }
  static Floats LowNibbles(Ints words) {
    return _mm512_maskz_permutexvar_ps(kAll, __m512i(words),
                                       Floats{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
  }
  static Floats LoadBytes(const std::byte* from) {
    const __m512i words =
        _mm512_maskz_cvtepu8_epi32(kAll, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    return __builtin_convertvector(Ints(words), Floats);
  }
  static Ints Round(Floats values) { return Ints(_mm512_maskz_cvtps_epi32(kAll, values)); }
  static void StoreCodes(Ints codes, int8_t* to) {
    const __m128i order = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm_shuffle_epi8(_mm512_maskz_cvtepi32_epi8(kAll, __m512i(codes)), order));
  }

  // Each lane's partner at a distance.
  static Ints Across(Ints values, int32_t distance) {
    const Ints partners = Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} ^ distance;
    return Ints(_mm512_maskz_permutexvar_epi32(kAll, __m512i(partners), __m512i(values)));
  }

  static Ints Dot16(Ints sums, const Ints (&nibbles)[4], const int8_t* codes) {
    TENSORSAN_EACH(i, 4) {
      int32_t four = 0;
      std::memcpy(&four, codes + 4 * i, sizeof(four));
      sums = Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(nibbles[i]), _mm512_set1_epi32(four)));
    }
    return sums;
  }
};

using Target = Nibbles<Vnni>;

}  // namespace

constinit const NibbleLoops kVnniNibbleLoops = {Vnni::kLanes, Target::Multiply, Target::Dequantize,
                                                Target::Round, Target::MultiplyCodes};

}  // namespace tensorsan::kernels

HWY_POP_ATTRIBUTES

#endif
