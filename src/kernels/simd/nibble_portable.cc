#include "kernels/simd/nibble-inl.h"

namespace tensorsan::kernels {
namespace {

// The compiler makes SSE2 or NEON of these.
struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
  static constexpr int64_t kLanes = 4;

  static Floats MulAdd(Floats a, Floats b, Floats addend) { return a * b + addend; }
  static Floats LowNibbles(Ints words) { return __builtin_convertvector(words & 15, Floats); }
  static Floats LoadBytes(const std::byte* from) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(from);
    return __builtin_convertvector((Ints{bytes[0], bytes[1], bytes[2], bytes[3]}), Floats);
  }
};

using Target = Nibbles<Portable>;

}  // namespace

constinit const NibbleLoops kPortableNibbleLoops = {Portable::kLanes, Target::Multiply, Target::Dequantize};

}  // namespace tensorsan::kernels
