#include "tensor/convert.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/float_flags.h"

namespace tensorsan {
namespace {

// A file may hold any byte where a bool is expected.
struct BoolByte {
  uint8_t byte;
};

template <typename T>
constexpr bool kIsNarrowFloat = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <typename To, typename From>
To Wrap(From value) {
  if (!std::in_range<To>(value)) RaiseFaultFlags(FE_OVERFLOW);
  return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
}

template <typename To>
To Truncate(double value) {
  if (std::isgreaterequal(value, -0x1p63) && value < 0x1p63) return Wrap<To>(static_cast<int64_t>(value));
  if (std::is_same_v<To, uint64_t> && std::isgreater(value, 0.0) && value < 0x1p64)
    return static_cast<To>(value);
  RaiseFaultFlags(FE_INVALID);
  return std::numeric_limits<To>::lowest();
}

template <typename To, typename From>
To ConvertOne(From value) {
  if constexpr (std::is_same_v<From, BoolByte>) {
    return ConvertOne<To>(static_cast<int>(value.byte != 0));
  } else if constexpr (kIsNarrowFloat<From>) {
    return ConvertOne<To>(value.ToDouble());
  } else if constexpr (std::is_same_v<To, BoolByte>) {
    return {value != 0};
  } else if constexpr (kIsNarrowFloat<To>) {
    return To::From(static_cast<double>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return Truncate<To>(value);
  } else if constexpr (std::is_integral_v<To>) {
    return Wrap<To>(value);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

template <typename Visit>
void WithStorageType(ElementType type, Visit visit) {
  using enum ElementType;
  // clang-format off
  switch (type) {
    case kF32: return visit(float{});
    case kF64: return visit(double{});
    case kF16: return visit(Float16{});
    case kBF16: return visit(BFloat16{});
    case kBool: return visit(BoolByte{});
    case kI8: return visit(int8_t{});
    case kI16: return visit(int16_t{});
    case kI32: return visit(int32_t{});
    case kI64: return visit(int64_t{});
    case kU8: return visit(uint8_t{});
    case kU16: return visit(uint16_t{});
    case kU32: return visit(uint32_t{});
    case kU64: return visit(uint64_t{});
    case kString: Fail(ErrorKind::kUnsupported, "converting between strings and numbers is not supported");
    default: Expect(false, "an absent tensor is converted");
  }
  // clang-format on
}

template <typename From, typename To>
void ConvertAll(const From* from, To* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = ConvertOne<To>(from[i]);
}

template <typename Wide>
void DecodeTiny(ElementType type, const uint8_t* from, Wide* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    to[i] = IsFloat(type) ? ConvertOne<Wide>(DecodeTinyFloat(type, from[i]))
                          : static_cast<Wide>(DecodeTinyInteger(type, from[i]));
  }
}

template <typename Wide>
void EncodeTiny(ElementType type, const Wide* from, uint8_t* to, int64_t count, TinyRounding rounding) {
  for (int64_t i = 0; i < count; ++i) {
    if (IsFloat(type)) {
      to[i] = EncodeTinyFloat(type, static_cast<double>(from[i]), rounding);
      continue;
    }
    const auto integer = ConvertOne<int64_t>(from[i]);
    to[i] = EncodeTinyInteger(type, integer);
    // ONNX leaves a float beyond the range undefined, and its reference gives zero.
    if (std::is_floating_point_v<Wide> && DecodeTinyInteger(type, to[i]) != integer) to[i] = 0;
  }
}

// Going through one wide type that loses nothing needs two loops per type, not one per pair.
template <typename Wide>
void ConvertThrough(ElementType from_type, const void* from, ElementType to_type, void* to, int64_t count,
                    TinyRounding rounding = {.saturate = false}) {
  std::array<Wide, 256> block;
  for (int64_t done = 0; done < count; done += std::ssize(block)) {
    const int64_t length = std::min(std::ssize(block), count - done);
    if (IsTiny(from_type)) {
      DecodeTiny(from_type, static_cast<const uint8_t*>(from) + done, block.data(), length);
    } else {
      WithStorageType(from_type, [&]<typename T>(T) {
        ConvertAll(static_cast<const T*>(from) + done, block.data(), length);
      });
    }
    if (IsTiny(to_type)) {
      EncodeTiny(to_type, block.data(), static_cast<uint8_t*>(to) + done, length, rounding);
    } else {
      WithStorageType(to_type,
                      [&]<typename T>(T) { ConvertAll(block.data(), static_cast<T*>(to) + done, length); });
    }
  }
}

}  // namespace

void ConvertElements(ElementType from_type, const void* from, ElementType to_type, void* to, int64_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * ByteWidth(to_type));
  } else if (IsFloat(from_type)) {
    ConvertThrough<double>(from_type, from, to_type, to, count);
  } else if (from_type == ElementType::kU64) {
    ConvertThrough<uint64_t>(from_type, from, to_type, to, count);
  } else {
    ConvertThrough<int64_t>(from_type, from, to_type, to, count);
  }
}

Tensor Convert(const Tensor& tensor, ElementType element) {
  if (tensor.element() == element) return tensor;
  Tensor converted = Tensor::Uninitialized(element, tensor.shape());
  ConvertInto(tensor, converted);
  return converted;
}

void ConvertInto(const Tensor& from, Tensor& to) {
  Expect(from.size() == to.size(), "a conversion changes the number of elements");
  ConvertElements(from.element(), from.data(), to.element(), to.mutable_data(), from.size());
}

void ConvertInto(const Tensor& from, Tensor& to, TinyRounding rounding) {
  if (!IsTiny(to.element()) || !IsFloat(to.element()) || from.element() == to.element())
    return ConvertInto(from, to);
  Expect(from.size() == to.size(), "a conversion changes the number of elements");
  ConvertThrough<double>(from.element(), from.data(), to.element(), to.mutable_data(), from.size(), rounding);
}

}  // namespace tensorsan
