#include "ir/text_attributes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <set>

#include "ir/text_syntax.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is handled as the low bytes of a word");

constexpr int64_t kLongestBriefList = 16;
constexpr int64_t kLongestList = 256;
constexpr int64_t kLongestPrintedFill = 1024;
constexpr int64_t kFillBytes = int64_t{256} << 20;
constexpr int64_t kFillBytesPerCharacter = 512;  // More than any printed fill takes.

uint64_t BitsAt(const Tensor& tensor, int64_t position) {
  const int width = ByteWidth(tensor.element());
  uint64_t bits = 0;
  std::memcpy(&bits, tensor.data() + position * width, width);
  return bits;
}

uint64_t FloatBits(ElementType element, double value) {
  uint64_t bits = 0;
  ConvertElements(ElementType::kF64, &value, element, &bits, 1);
  return bits;
}

uint64_t SignBit(ElementType element) { return uint64_t{1} << (8 * ByteWidth(element) - 1); }

uint64_t Magnitude(ElementType element, uint64_t bits) { return bits & (SignBit(element) - 1); }

bool IsNan(ElementType element, uint64_t bits) {
  return IsFloat(element) && !IsTiny(element) && Magnitude(element, bits) > FloatBits(element, INFINITY);
}

std::string SpellElement(const Tensor& tensor, int64_t position) {
  if (HoldsStrings(tensor)) return StringLiteral(StringAt(tensor, position));
  const ElementType element = tensor.element();
  const uint64_t bits = BitsAt(tensor, position);
  if (!IsNan(element, bits)) return tensor.TextAt(position);
  if (Magnitude(element, bits) != FloatBits(element, NAN)) return Format("nan({:#x})", bits);
  return (bits & SignBit(element)) != 0 ? "-nan" : "nan";
}

bool LooksIntegral(std::string_view token) {
  return token.find_first_not_of("-0123456789") == std::string_view::npos;
}

std::string Spell(int64_t value) { return Format("{}", value); }
std::string Spell(const std::string& value) { return StringLiteral(value); }

std::string Spell(float value) {
  const std::string text = SpellElement(Tensor::Borrow(ElementType::kF32, {}, &value), 0);
  return LooksIntegral(text) ? text + ".0" : text;
}

template <typename T>
std::string Spell(const std::vector<T>& list) {
  return Format("[{}]", Join(list, ", ", [](const T& item) { return Spell(item); }));
}

bool IsUniform(const Tensor& tensor) {
  const std::string_view bytes = tensor.bytes();
  return bytes.starts_with(bytes.substr(ByteWidth(tensor.element())));
}

// A file may hold any byte for `true`.
bool HasOddBooleans(const Tensor& tensor) {
  return tensor.element() == ElementType::kBool &&
         std::ranges::any_of(tensor.bytes(), [](char byte) { return byte != 0 && byte != 1; });
}

// Their NaNs differ in bits that no text would keep.
bool HasTinyNans(const Tensor& tensor) {
  const ElementType element = tensor.element();
  return IsTiny(element) && IsFloat(element) && std::ranges::any_of(tensor.bytes(), [&](char byte) {
           return std::isnan(DecodeTinyFloat(element, byte));
         });
}

void AppendHexadecimal(std::string_view bytes, std::string& text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  text += "hex \"";
  for (const char byte : bytes) {
    text += kDigits[static_cast<uint8_t>(byte) >> 4];
    text += kDigits[byte & 15];
  }
  text += '"';
}

// The few values of such a type are written exactly, or as the float32 that equals them.
std::optional<uint64_t> TinyFloatBits(ElementType element, double value) {
  const uint64_t bits = FloatBits(element, static_cast<float>(value));
  const double held = DecodeTinyFloat(element, bits);
  return held == static_cast<float>(value) || (std::isnan(held) && std::isnan(value)) ? std::optional(bits)
                                                                                      : std::nullopt;
}

std::optional<uint64_t> ParseFloat(ElementType element, std::string_view token) {
  const std::optional<double> value = ParseNumber<double>(token);
  if (!value) return std::nullopt;
  if (IsTiny(element)) return TinyFloatBits(element, *value);
  if (std::isnan(*value)) return FloatBits(element, NAN) | (token[0] == '-' ? SignBit(element) : 0);
  // Rounding to double first could round twice.
  const std::optional<float> single = element == ElementType::kF32 ? ParseNumber<float>(token) : std::nullopt;
  const uint64_t bits = single ? std::bit_cast<uint32_t>(*single) : FloatBits(element, *value);
  if (std::isfinite(*value) && Magnitude(element, bits) == FloatBits(element, INFINITY)) return std::nullopt;
  return bits;
}

std::optional<uint64_t> ParseInteger(ElementType element, std::string_view token) {
  const int unused_bits = 64 - BitWidth(element);
  if (IsUnsignedInteger(element)) {
    const std::optional<uint64_t> value = ParseNumber<uint64_t>(token);
    return value && *value << unused_bits >> unused_bits == *value ? value : std::nullopt;
  }
  const std::optional<int64_t> value = ParseNumber<int64_t>(token);
  return value && *value << unused_bits >> unused_bits == *value ? value : std::nullopt;
}

std::optional<uint64_t> ParseBoolean(std::string_view token) {
  if (token == "true" || token == "1") return 1;
  if (token == "false" || token == "0") return 0;
  return std::nullopt;
}

}  // namespace

ElementType ReadElementType(TextScanner& scanner) {
  const std::optional<ElementType> element = ElementTypeNamed(scanner.PeekWord());
  if (!element) scanner.Expected("an element type such as f32");
  scanner.Word("an element type");
  return *element;
}

void AppendTensor(const Tensor& tensor, bool elide_large, std::string& text) {
  text += Format("{}{} ", Name(tensor.element()), ToString(tensor.shape()));
  const int64_t size = tensor.size();
  const bool spellable = !HasOddBooleans(tensor) && !HasTinyNans(tensor);
  const bool is_list = HoldsStrings(tensor);  // Handles can be neither compared nor dumped.
  if (!is_list && spellable && size > 0 && size <= kLongestPrintedFill && (size > 1 || tensor.rank() == 0) &&
      IsUniform(tensor)) {
    text += SpellElement(tensor, 0);
  } else if (elide_large && size > kLongestBriefList) {
    text += "...";
  } else if (!is_list && (!spellable || size > kLongestList)) {
    AppendHexadecimal(tensor.bytes(), text);
  } else {
    text += '[';
    for (int64_t i = 0; i < size; ++i) text += (i > 0 ? ", " : "") + SpellElement(tensor, i);
    text += ']';
  }
}

void AppendAttributes(const Attributes& attributes, bool elide_large, std::string& text) {
  if (attributes.empty()) return;
  for (const Attribute& attribute : attributes) {
    text += Format("{}{} = ", &attribute == attributes.data() ? " {" : ", ", attribute.name);
    std::visit(
        [&]<typename T>(const T& value) {
          if constexpr (std::is_same_v<T, Tensor>) {
            AppendTensor(value, elide_large, text);
          } else {
            text += Spell(value);
          }
        },
        attribute.value);
  }
  text += '}';
}

AttributeReader::AttributeReader(TextScanner& scanner)
    : scanner_(scanner), fill_budget_(kFillBytes + kFillBytesPerCharacter * std::ssize(scanner.text())) {}

Attributes AttributeReader::ReadAttributes() {
  Attributes attributes;
  if (!scanner_.Accept("{")) return attributes;
  std::set<std::string_view> names;
  scanner_.List("}", [&] {
    const size_t start = scanner_.position();
    const std::string_view name = scanner_.Word("an attribute's name");
    if (!names.insert(name).second)
      scanner_.Reject(start, Format("the attribute {} is given twice", Quoted(name)));
    scanner_.Consume("=");
    attributes.push_back({std::string(name), ReadValue()});
  });
  return attributes;
}

AttributeValue AttributeReader::ReadValue() {
  if (scanner_.Peek() == '"') return scanner_.String();
  if (scanner_.Accept("[")) return ReadList();
  if (scanner_.Accept("true")) return int64_t{1};
  if (scanner_.Accept("false")) return int64_t{0};
  if (ElementTypeNamed(scanner_.PeekWord())) {
    const ElementType element = ReadElementType(scanner_);
    if (scanner_.Peek() == '[') return ReadTensorOf(element);
    return static_cast<int64_t>(element);
  }
  if (LooksIntegral(TextScanner(scanner_).Number())) return scanner_.Integer();
  return ReadFloat();
}

AttributeValue AttributeReader::ReadList() {
  if (scanner_.Peek() == '"') {
    std::vector<std::string> strings;
    scanner_.List("]", [&] { strings.push_back(scanner_.String()); });
    return strings;
  }
  std::vector<int64_t> integers;
  std::vector<float> floats;
  scanner_.List("]", [&] {
    TextScanner ahead = scanner_;
    if (LooksIntegral(TextScanner(ahead).Number())) integers.push_back(ahead.Integer());
    floats.push_back(ReadFloat());
  });
  if (integers.size() == floats.size()) return integers;
  return floats;
}

float AttributeReader::ReadFloat() {
  return std::bit_cast<float>(static_cast<uint32_t>(ReadElement(ElementType::kF32)));
}

uint64_t AttributeReader::ReadElement(ElementType element) {
  const size_t start = scanner_.position();
  std::string_view token = scanner_.Number();
  std::optional<uint64_t> bits;
  if (token == "nan" && scanner_.Accept("(")) {
    token = scanner_.Word("the bits of a NaN");
    scanner_.Consume(")");
    if (token.starts_with("0x")) bits = ParseHexadecimal<uint64_t>(token.substr(2));
    if (!bits || *bits / 2 >= SignBit(element) || !IsNan(element, *bits)) {
      scanner_.Reject(start, Format("{} is not the bits of a {} NaN", Quoted(token), element));
    }
  } else if (IsFloat(element)) {
    bits = ParseFloat(element, token);
  } else {
    bits = IsInteger(element) ? ParseInteger(element, token) : ParseBoolean(token);
  }
  if (!bits) scanner_.Reject(start, Format("{} is not a value of type {}", Quoted(token), element));
  return *bits;
}

Tensor AttributeReader::ReadTensor() { return ReadTensorOf(ReadElementType(scanner_)); }

Tensor AttributeReader::ReadTensorOf(ElementType element) {
  const size_t start = scanner_.position();
  if (element == ElementType::kUnknown) scanner_.Reject(start, "a tensor needs a known element type");
  Shape shape;
  scanner_.Consume("[");
  scanner_.List("]", [&] { shape.push_back(scanner_.Integer()); });
  // No memory is taken until the text has shown that it holds the elements.
  const Tensor empty = scanner_.At(start, [&] { return Tensor::Borrow(element, shape, nullptr); });
  const int width = ByteWidth(element);
  std::string bytes;
  const auto append = [&](uint64_t bits) { bytes.append(reinterpret_cast<const char*>(&bits), width); };

  const size_t elements_start = scanner_.position();
  if (scanner_.Accept("...")) {
    scanner_.Reject(elements_start, "this tensor's elements were left out",
                    "write the whole model to a file: tensorsan inspect MODEL --ir > FILE");
  } else if (element == ElementType::kString) {
    std::vector<std::string> texts;
    scanner_.Consume("[");
    scanner_.List("]", [&] { texts.push_back(scanner_.String()); });
    if (std::ssize(texts) == empty.size()) {
      return MakeStrings(shape, std::vector<std::string_view>(texts.begin(), texts.end()));
    }
    bytes.resize(texts.size() * width);  // Refused below.
  } else if (scanner_.Accept("[")) {
    scanner_.List("]", [&] { append(ReadElement(element)); });
  } else if (scanner_.Accept("hex")) {
    const std::string digits = scanner_.String();
    for (size_t i = 0; i < digits.size(); i += 2) {
      const auto byte = ParseHexadecimal<uint8_t>(std::string_view(digits).substr(i, 2));
      if (!byte || i + 1 == digits.size())
        scanner_.Reject(elements_start, "expected pairs of hexadecimal digits");
      bytes += static_cast<char>(*byte);
    }
  } else {
    const uint64_t bits = ReadElement(element);
    if (empty.byte_size() > fill_budget_) {
      scanner_.Reject(start, Error(ErrorKind::kLimit, Format("{} is too large to fill", Describe(empty)),
                                   "make it with ConstantOfShape"));
    }
    fill_budget_ -= static_cast<int64_t>(empty.byte_size());
    for (int64_t i = 0; i < empty.size(); ++i) append(bits);
  }
  if (bytes.size() != empty.byte_size()) {
    scanner_.Reject(elements_start,
                    Format("{} has {}, not {}", Describe(empty), Counted(empty.size(), "element"),
                           static_cast<double>(bytes.size()) / width));
  }
  return Tensor::Borrow(element, shape, bytes.data()).Clone();
}

}  // namespace tensorsan
