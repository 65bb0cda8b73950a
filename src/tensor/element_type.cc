#include "tensor/element_type.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/float_flags.h"

namespace tensorsan {
namespace {

enum class Family { kOther, kFloat, kSigned, kUnsigned };

struct Row {
  std::string_view name;
  std::string_view long_name;
  int bytes = 0;
  Family family = Family::kOther;
  double largest = 0;
  int bits = 8 * bytes;
};

constexpr auto kRows = [] {
  std::array<Row, 29> rows;
  const auto set = [&](ElementType type, const Row& row) { rows[static_cast<size_t>(type)] = row; };
  using enum ElementType;
  set(kUnknown, {"unknown", "unknown"});
  set(kBool, {"bool", "bool", 1, Family::kOther, 1});
  set(kString, {"string", "string", 8});
  set(kF16, {"f16", "float16", 2, Family::kFloat, 65504});
  set(kBF16, {"bf16", "bfloat16", 2, Family::kFloat, 0x1.fep127});
  set(kF32, {"f32", "float32", 4, Family::kFloat, std::numeric_limits<float>::max()});
  set(kF64, {"f64", "float64", 8, Family::kFloat, std::numeric_limits<double>::max()});
  set(kI8, {"i8", "int8", 1, Family::kSigned, INT8_MAX});
  set(kI16, {"i16", "int16", 2, Family::kSigned, INT16_MAX});
  set(kI32, {"i32", "int32", 4, Family::kSigned, INT32_MAX});
  set(kI64, {"i64", "int64", 8, Family::kSigned, 0x1p63});
  set(kU8, {"u8", "uint8", 1, Family::kUnsigned, UINT8_MAX});
  set(kU16, {"u16", "uint16", 2, Family::kUnsigned, UINT16_MAX});
  set(kU32, {"u32", "uint32", 4, Family::kUnsigned, UINT32_MAX});
  set(kU64, {"u64", "uint64", 8, Family::kUnsigned, 0x1p64});
  set(kF8E4M3FN, {"f8e4m3fn", "float8e4m3fn", 1, Family::kFloat, 448});
  set(kF8E4M3FNUZ, {"f8e4m3fnuz", "float8e4m3fnuz", 1, Family::kFloat, 240});
  set(kF8E5M2, {"f8e5m2", "float8e5m2", 1, Family::kFloat, 57344});
  set(kF8E5M2FNUZ, {"f8e5m2fnuz", "float8e5m2fnuz", 1, Family::kFloat, 57344});
  set(kF8E8M0, {"f8e8m0", "float8e8m0", 1, Family::kFloat, 0x1p127});
  set(kF6E2M3, {"f6e2m3", "float6e2m3", 1, Family::kFloat, 7.5, 6});
  set(kF6E3M2, {"f6e3m2", "float6e3m2", 1, Family::kFloat, 28, 6});
  set(kF4E2M1, {"f4e2m1", "float4e2m1", 1, Family::kFloat, 6, 4});
  set(kI4, {"i4", "int4", 1, Family::kSigned, 7, 4});
  set(kI2, {"i2", "int2", 1, Family::kSigned, 1, 2});
  set(kU4, {"u4", "uint4", 1, Family::kUnsigned, 15, 4});
  set(kU2, {"u2", "uint2", 1, Family::kUnsigned, 3, 2});
  return rows;
}();

const Row& RowOf(ElementType type) { return kRows[static_cast<size_t>(type)]; }

// Rounds once, straight from double, to a 16-bit format with this many bits of mantissa.
uint16_t RoundToNarrow(double value, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1;
  const int infinity = (2 * bias + 1) << mantissa_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | infinity | 1 << (mantissa_bits - 1);
  if (std::isinf(value)) return sign | infinity;
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto mantissa =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
  // The mantissa's leading one, and any carry out of it, add to the exponent field.
  const int magnitude = ((exponent + bias - 1) << mantissa_bits) + mantissa;
  if (magnitude >= infinity) RaiseFaultFlags(FE_OVERFLOW);
  return sign | std::min(magnitude, infinity);
}

}  // namespace

std::string_view Name(ElementType type) { return RowOf(type).name; }
std::string_view LongName(ElementType type) { return RowOf(type).long_name; }
int ByteWidth(ElementType type) { return RowOf(type).bytes; }
int BitWidth(ElementType type) { return RowOf(type).bits; }
bool IsFloat(ElementType type) { return RowOf(type).family == Family::kFloat; }
bool IsSignedInteger(ElementType type) { return RowOf(type).family == Family::kSigned; }
bool IsUnsignedInteger(ElementType type) { return RowOf(type).family == Family::kUnsigned; }
double LargestFinite(ElementType type) { return RowOf(type).largest; }

std::optional<ElementType> ElementTypeNamed(std::string_view name) {
  const auto row = std::ranges::find(kRows, name, &Row::name);
  if (name.empty() || row == kRows.end()) return std::nullopt;
  return static_cast<ElementType>(row - kRows.begin());
}

std::optional<ElementType> ElementTypeNumbered(int64_t number) {
  if (number < 0 || number >= std::ssize(kRows) || kRows[number].bytes == 0) return std::nullopt;
  return static_cast<ElementType>(number);
}

Float16 Float16::From(double value) { return {RoundToNarrow(value, 10)}; }
BFloat16 BFloat16::From(double value) { return {RoundToNarrow(value, 7)}; }

double Float16::ToDouble() const {
  const int exponent = bits >> 10 & 31;
  const int mantissa = bits & 1023;
  double magnitude = mantissa * 0x1p-24;
  if (exponent == 31) {
    magnitude = mantissa == 0 ? INFINITY : NAN;
  } else if (exponent != 0) {
    magnitude = static_cast<double>(int64_t{1024 + mantissa} << exponent) * 0x1p-25;
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace tensorsan
