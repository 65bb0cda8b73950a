#include "formats/stablehlo/dense.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "formats/stablehlo/scanner.h"
#include "formats/text.h"
#include "tensor/convert.h"

namespace tensorsan::stablehlo {
namespace {

template <typename T, typename... Base>
bool ReadNumber(std::string_view text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size();
}

// MLIR keeps only the low bits of an element that is narrower than its byte.
void WidenToBytes(Tensor& tensor) {
  const ElementType element = tensor.element();
  if (element != ElementType::kBool && (!IsTiny(element) || IsFloat(element))) return;
  for (std::byte& byte : std::span(tensor.mutable_data(), tensor.size())) {
    const auto bits = static_cast<uint8_t>(byte);
    byte =
        static_cast<std::byte>(element == ElementType::kBool ? bits & 1 : DecodeTinyInteger(element, bits));
  }
}

// A table, since a branch on each digit of a weight is mispredicted half the time.
const std::array<int, 256> kHexDigits = [] {
  std::array<int, 256> digits{};
  for (int letter = 0; letter < 256; ++letter) digits[letter] = HexDigit(static_cast<char>(letter));
  return digits;
}();

Tensor FromHex(std::string_view digits, const Type& type) {
  const int64_t count = ElementCount(type.shape);
  const int64_t bytes = std::ssize(digits) / 2;
  const int width = ByteWidth(type.element);
  const auto byte_at = [&](int64_t i) {
    const int high = kHexDigits[static_cast<uint8_t>(digits[2 * i])];
    const int low = kHexDigits[static_cast<uint8_t>(digits[2 * i + 1])];
    if (high < 0 || low < 0) Fail(ErrorKind::kInvalid, "its data is not hexadecimal");
    return static_cast<std::byte>(high * 16 + low);
  };
  Require(digits.size() % 2 == 0, "its data has an odd number of digits");
  // Older versions of MLIR pack eight bools into a byte.
  if (type.element == ElementType::kBool && count > 1 && bytes == (count - 1) / 8 + 1) {
    Tensor bools = Tensor::Uninitialized(type.element, type.shape);
    for (int64_t i = 0; i < count; ++i) bools.mutable_data()[i] = byte_at(i / 8) >> i % 8 & std::byte{1};
    return bools;
  }
  const bool fills = bytes % width == 0 && bytes / width == count;
  Require(fills || bytes == width, "its {} of data do not fill {}", Counted(bytes, "byte"),
          Quoted(type.text));
  Tensor tensor = Tensor::Uninitialized(type.element, fills ? type.shape : Shape());
  std::byte* data = tensor.mutable_data();
  for (int64_t i = 0; i < bytes; ++i) data[i] = byte_at(i);
  WidenToBytes(tensor);
  return tensor;
}

bool ReadElement(std::string_view text, ElementType element, std::byte* place) {
  const int width = BitWidth(element);
  uint64_t bits = 0;
  if (element == ElementType::kBool) {
    bits = text == "true" || text == "1" ? 1 : 0;
    if (bits == 0 && text != "false" && text != "0") return false;
  } else if (text.starts_with("0x")) {
    if (!ReadNumber(text.substr(2), bits, 16) || (width < 64 && bits >> width != 0)) return false;
  } else if (IsFloat(element)) {
    double value = 0;
    if (!ReadNumber(text, value)) return false;
    ConvertElements(ElementType::kF64, &value, element, place, 1);
    return true;
  } else if (text.starts_with('-')) {
    int64_t value = 0;
    if (!ReadNumber(text, value) || IsUnsignedInteger(element) || value >> (width - 1) < -1) return false;
    bits = value;
  } else if (!ReadNumber(text, bits) || (width < 64 && bits >> width != 0)) {
    return false;
  }
  std::memcpy(place, &bits, ByteWidth(element));
  return true;
}

Tensor FromList(std::string_view text, const Type& type) {
  constexpr std::string_view kSeparators = "[], \t\r\n";
  const bool is_splat = !text.empty() && !text.starts_with('[');
  const Shape shape = is_splat ? Shape() : type.shape;
  const int64_t count = ElementCount(shape);
  const auto misfit = [&] { Fail(ErrorKind::kInvalid, "its elements do not fill {}", Quoted(type.text)); };
  if (count > std::ssize(text)) misfit();
  Tensor tensor = Tensor::Uninitialized(type.element, shape);
  int64_t filled = 0;
  for (size_t start = 0; (start = text.find_first_not_of(kSeparators, start)) != std::string_view::npos;) {
    const std::string_view number = text.substr(start, text.find_first_of(kSeparators, start) - start);
    if (filled == count) misfit();
    if (!ReadElement(number, type.element, tensor.mutable_data() + filled++ * ByteWidth(type.element)))
      Fail(ErrorKind::kInvalid, "{} is not a value of the type {}", Quoted(number), type.element);
    start += number.size();
  }
  if (filled != count) misfit();
  WidenToBytes(tensor);
  return tensor;
}

}  // namespace

void RequireTensor(const Type& type) {
  if (type.element != ElementType::kUnknown) return;
  const bool is_token = type.text.ends_with("token");
  throw Error(ErrorKind::kUnsupported, Format("the type {} is not supported", Quoted(type.text)),
              is_token ? "export the function without ordered effects, such as an ordered jax.debug.print"
                       : "use only ranked tensors of real numbers, integers and bools");
}

Tensor DecodeDense(const Attr& dense) {
  if (dense.kind == Attr::Kind::kResource) {
    throw Error(ErrorKind::kUnsupported, Format("its elements are in the resource {}", Quoted(dense.text)),
                "print the module with all its constants in place, as jax.jit(f).lower(...).as_text() does");
  }
  Require(dense.kind == Attr::Kind::kDense, "its value is not of the form dense<...>");
  const Type& type = dense.types[0];
  RequireTensor(type);
  Require(std::ranges::count(type.shape, kOpenSize) == 0, "a constant's sizes must be fixed");
  const std::string_view text = Trim(dense.text);
  if (text.starts_with("\"0x") && text.ends_with('"')) return FromHex(text.substr(3, text.size() - 4), type);
  return FromList(text, type);
}

}  // namespace tensorsan::stablehlo
