#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace tensorsan {

// The numbers are those of ONNX's TensorProto.DataType.
enum class ElementType : uint8_t {
  kUnknown = 0,
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kString = 8,  // See tensor/strings.h.
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBF16 = 16,
  kF8E4M3FN = 17,  // From here on, see tensor/tiny.h.
  kF8E4M3FNUZ = 18,
  kF8E5M2 = 19,
  kF8E5M2FNUZ = 20,
  kU4 = 21,
  kI4 = 22,
  kF4E2M1 = 23,
  kF8E8M0 = 24,
  kU2 = 25,
  kI2 = 26,
  kF6E2M3 = 27,
  kF6E3M2 = 28,
};

std::string_view Name(ElementType type);      // "f32", as in the text IR.
std::string_view LongName(ElementType type);  // "float32", as users know it.
std::optional<ElementType> ElementTypeNamed(std::string_view name);
std::optional<ElementType> ElementTypeNumbered(int64_t number);

int ByteWidth(ElementType type);  // In memory.
int BitWidth(ElementType type);
bool IsFloat(ElementType type);
bool IsSignedInteger(ElementType type);
bool IsUnsignedInteger(ElementType type);
inline bool IsInteger(ElementType type) { return IsSignedInteger(type) || IsUnsignedInteger(type); }
double LargestFinite(ElementType type);

// Such elements can be moved, cast and dequantised, but take no arithmetic.
inline bool IsTiny(ElementType type) { return type >= ElementType::kF8E4M3FN; }

// Both round to nearest even, keep subnormals, and raise the overflow flag as hardware would.
struct Float16 {
  uint16_t bits = 0;
  static Float16 From(double value);
  double ToDouble() const;
};

struct BFloat16 {
  uint16_t bits = 0;
  static BFloat16 From(double value);
  double ToDouble() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

template <typename T>
inline constexpr ElementType kElementTypeOf = std::is_same_v<T, float>      ? ElementType::kF32
                                              : std::is_same_v<T, double>   ? ElementType::kF64
                                              : std::is_same_v<T, Float16>  ? ElementType::kF16
                                              : std::is_same_v<T, BFloat16> ? ElementType::kBF16
                                              : std::is_same_v<T, bool>     ? ElementType::kBool
                                              : std::is_same_v<T, int8_t>   ? ElementType::kI8
                                              : std::is_same_v<T, int16_t>  ? ElementType::kI16
                                              : std::is_same_v<T, int32_t>  ? ElementType::kI32
                                              : std::is_same_v<T, int64_t>  ? ElementType::kI64
                                              : std::is_same_v<T, uint8_t>  ? ElementType::kU8
                                              : std::is_same_v<T, uint16_t> ? ElementType::kU16
                                              : std::is_same_v<T, uint32_t> ? ElementType::kU32
                                              : std::is_same_v<T, uint64_t> ? ElementType::kU64
                                                                            : ElementType::kUnknown;

}  // namespace tensorsan

template <>
struct fmt::formatter<tensorsan::ElementType> : fmt::formatter<fmt::string_view> {
  auto format(tensorsan::ElementType type, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", tensorsan::LongName(type));
  }
};
