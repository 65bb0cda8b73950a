#include "tensor/tiny.h"

#include <algorithm>
#include <cmath>

#include "base/float_flags.h"

namespace tensorsan {
namespace {

using enum ElementType;

// Which codes are no numbers.
enum class Specials : uint8_t {
  kNone,
  kIeee,          // The highest exponent.
  kAllOnes,       // NaN, with either sign.
  kNegativeZero,  // The only NaN.
};

struct FloatFormat {
  int mantissa_bits;
  int bias;
  Specials specials;
};

FloatFormat FormatOf(ElementType type) {
  // clang-format off
  switch (type) {
    case kF8E4M3FN: return {3, 7, Specials::kAllOnes};
    case kF8E4M3FNUZ: return {3, 8, Specials::kNegativeZero};
    case kF8E5M2: return {2, 15, Specials::kIeee};
    case kF8E5M2FNUZ: return {2, 16, Specials::kNegativeZero};
    case kF6E2M3: return {3, 1, Specials::kNone};
    case kF6E3M2: return {2, 3, Specials::kNone};
    default: Expect(type == kF4E2M1, "a type is taken for a tiny float"); return {1, 1, Specials::kNone};
  }
  // clang-format on
}

constexpr int kPowerBias = 127;  // float8e8m0 has only an exponent: no sign, and no zero.
constexpr uint8_t kPowerNan = 0xFF;
constexpr int kE5M2Infinity = 0x7C;

uint8_t EncodePowerOfTwo(double value, TinyRounding rounding) {
  if (std::isnan(value)) return kPowerNan;
  if (std::isinf(value)) return rounding.saturate ? kPowerNan - 1 : kPowerNan;
  if (value == 0) return 0;
  int exponent = std::ilogb(value);
  const double significand = std::ldexp(std::abs(value), -exponent);
  if (rounding.mode == TinyRounding::Mode::kUp && significand > 1) ++exponent;
  if (rounding.mode == TinyRounding::Mode::kNearest && significand >= 1.5) ++exponent;
  if (exponent <= kPowerBias) return std::max(exponent + kPowerBias, 0);
  RaiseFaultFlags(FE_OVERFLOW);
  return rounding.saturate ? kPowerNan - 1 : kPowerNan;
}

// The code of a finite magnitude, if the exponent had no upper bound.
int RoundMagnitude(double magnitude, const FloatFormat& format) {
  if (magnitude == 0) return 0;
  const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias);
  const auto mantissa =
      static_cast<int>(std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent)));
  return ((exponent + format.bias - 1) << format.mantissa_bits) + mantissa;
}

}  // namespace

double DecodeTinyFloat(ElementType type, uint8_t byte) {
  if (type == kF8E8M0) return byte == kPowerNan ? NAN : std::ldexp(1.0, byte - kPowerBias);
  const auto [mantissa_bits, bias, specials] = FormatOf(type);
  const int sign = 1 << (BitWidth(type) - 1);
  const int code = byte & (sign - 1);
  const int exponent = code >> mantissa_bits;
  const int mantissa = code - (exponent << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  double magnitude = std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  if (specials == Specials::kIeee && code >= kE5M2Infinity)
    magnitude = code == kE5M2Infinity ? INFINITY : NAN;
  if (specials == Specials::kAllOnes && code == sign - 1) magnitude = NAN;
  if (specials == Specials::kNegativeZero && byte == sign) return NAN;
  return (byte & sign) != 0 ? -magnitude : magnitude;
}

int64_t DecodeTinyInteger(ElementType type, uint8_t byte) {
  const int codes = 1 << BitWidth(type);
  const int sign = IsSignedInteger(type) ? codes / 2 : 0;
  return ((byte & (codes - 1)) ^ sign) - sign;
}

uint8_t EncodeTinyFloat(ElementType type, double value, TinyRounding rounding) {
  if (type == kF8E8M0) return EncodePowerOfTwo(value, rounding);
  const FloatFormat format = FormatOf(type);
  const int sign_bit = 1 << (BitWidth(type) - 1);
  const int sign = std::signbit(value) ? sign_bit : 0;
  const int nan = format.specials == Specials::kNegativeZero ? sign_bit
                  : format.specials == Specials::kIeee       ? sign | kE5M2Infinity | 2
                                                             : sign | (sign_bit - 1);
  if (std::isnan(value)) {
    if (format.specials != Specials::kNone) return nan;
    RaiseFaultFlags(FE_INVALID);
    return sign_bit;  // Negative zero, as ONNX's reference gives.
  }
  const int largest = RoundMagnitude(LargestFinite(type), format);
  const int code = std::isinf(value) ? largest + 1 : RoundMagnitude(std::abs(value), format);
  if (code == 0 && format.specials == Specials::kNegativeZero) return 0;
  if (code <= largest) return sign | code;
  if (!std::isinf(value)) RaiseFaultFlags(FE_OVERFLOW);
  if (rounding.saturate || format.specials == Specials::kNone) return sign | largest;
  return format.specials == Specials::kIeee ? sign | kE5M2Infinity : nan;
}

uint8_t EncodeTinyInteger(ElementType type, int64_t value) {
  const int64_t wrapped = DecodeTinyInteger(type, static_cast<uint8_t>(value));
  if (wrapped != value) RaiseFaultFlags(FE_OVERFLOW);
  return static_cast<uint8_t>(wrapped);
}

}  // namespace tensorsan
