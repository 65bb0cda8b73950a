#include "formats/arrays/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/arithmetic.h"
#include "formats/arrays/npy_text.h"
#include "formats/signature.h"
#include "formats/stored_tensor.h"
#include "formats/text.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

struct TypeCode {
  std::string_view code;
  ElementType element;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"f2", ElementType::kF16},
    {"f4", ElementType::kF32},
    {"f8", ElementType::kF64},
    {"b1", ElementType::kBool},
    {"i1", ElementType::kI8},
    {"i2", ElementType::kI16},
    {"i4", ElementType::kI32},
    {"i8", ElementType::kI64},
    {"u1", ElementType::kU8},
    {"u2", ElementType::kU16},
    {"u4", ElementType::kU32},
    {"u8", ElementType::kU64},
});

[[noreturn]] void FailOnType(std::string_view contents) {
  throw Error(
      ErrorKind::kInvalid, Format("it holds {}, not an array of plain numbers", contents),
      "save a rectangular array of floats, integers, bools or str, such as np.asarray(x, np.float32)");
}

// Returns the characters in each string, or zero for numbers.
int64_t ParseType(std::string_view type, NpyHeader& header) {
  std::string_view code = type;
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (const auto* known = std::ranges::find(kTypeCodes, code, &TypeCode::code); known != kTypeCodes.end()) {
    header.element = known->element;
    return 0;
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    int64_t length = 0;
    const auto [end, error] = std::from_chars(code.data() + 1, code.data() + code.size(), length);
    header.element = code[0] == 'U' ? ElementType::kU32 : ElementType::kU8;
    if (error == std::errc() && end == code.data() + code.size() && length > 0) return length;
  }
  const std::string_view kind = code.starts_with('O')   ? "pickled Python objects"
                                : code.starts_with('c') ? "complex numbers"
                                                        : "an unsupported type";
  FailOnType(Format("{} (dtype {})", kind, Quoted(type)));
}

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (5, 4), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader Parse() {
    NpyHeader header;
    std::optional<Shape> shape;
    int64_t characters = 0;
    Check(Skip("{"));
    while (!Skip("}")) {
      const std::string_view key = ReadString();
      Check(Skip(":"));
      if (key == "descr") {
        if (Skip("[")) FailOnType("a structured array of records");
        characters = ParseType(ReadString(), header);
      } else if (key == "fortran_order") {
        header.fortran_order = Skip("True");
        Check(header.fortran_order || Skip("False"));
      } else {
        Check(key == "shape");
        shape = ReadShape();
      }
      Skip(",");
    }
    Check(shape && header.element != ElementType::kUnknown);
    header.shape = *shape;
    header.holds_text = characters > 0;
    if (header.holds_text) header.shape.push_back(characters);
    return header;
  }

 private:
  static void Check(bool holds) { Require(holds, "its .npy header is damaged"); }

  bool Skip(std::string_view token) {
    rest_ = Trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view ReadString() {
    const char quote = Skip("\"") ? '"' : '\'';
    Check(quote == '"' || Skip("'"));
    const size_t end = rest_.find(quote);
    Check(end != std::string_view::npos);
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape ReadShape() {
    Shape shape;
    Check(Skip("("));
    while (!Skip(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      Check(error == std::errc());
      rest_.remove_prefix(end - rest_.data());
      Skip("L");  // Python 2 wrote long integers so.
      Skip(",");
    }
    return shape;
  }

  std::string_view rest_;
};

Tensor FromColumnMajor(const Tensor& stored) {
  const Shape& shape = stored.shape();
  const std::vector<int64_t> strides = Strides(shape);
  Tensor tensor = Tensor::Uninitialized(stored.element(), shape);
  std::vector<int64_t> index(shape.size());
  int64_t target = 0;
  for (int64_t source = 0; source < stored.size(); ++source) {
    CopyElements(stored, source, tensor, target, 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      target += strides[axis];
      if (++index[axis] < shape[axis]) break;
      target -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return tensor;
}

}  // namespace

NpyHeader ParseNpyHeader(std::string_view start, uint64_t file_size) {
  constexpr size_t kLengthOffset = 8;
  Require(IsNpy(start), "it is not a .npy file: it lacks NumPy's magic bytes");
  Require(start.size() >= kLengthOffset + 4, "the file is cut short, within its header");
  const int version = static_cast<uint8_t>(start[6]);
  Require(version >= 1 && version <= 3, "it has the unknown .npy format version {}", version);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, start.data() + kLengthOffset, length_bytes);
  const size_t data_offset = kLengthOffset + length_bytes + length;
  Require(data_offset <= file_size, "the file is cut short, within its header");
  Require(data_offset <= std::min(start.size(), kMaxNpyHeaderBytes), "its .npy header is too long");

  NpyHeader header = HeaderParser(start.substr(kLengthOffset + length_bytes, length)).Parse();
  header.data_offset = data_offset;
  header.data_bytes = StoredByteSize(header.element, header.shape);
  // More bytes than promised mean a wrong shape, or several arrays saved into one file.
  const uint64_t held = file_size - data_offset;
  Require(held == header.data_bytes, "the file is {}: the shape {} of {} needs {} bytes, and it has {}",
          held < header.data_bytes ? "cut short" : "too long", ToString(header.shape), header.element,
          header.data_bytes, held);
  return header;
}

Tensor ArrangeNpyElements(const NpyHeader& header, Tensor stored) {
  if (header.big_endian) {
    stored = stored.Clone();
    const int width = ByteWidth(header.element);
    for (int64_t i = 0; i < stored.size(); ++i) {
      std::reverse(stored.mutable_data() + i * width, stored.mutable_data() + (i + 1) * width);
    }
  }
  if (header.holds_text) stored = StringsOfCharacters(stored);
  return WithCanonicalBools(header.fortran_order ? OwningStrings(FromColumnMajor(stored)) : stored);
}

Tensor ReadNpy(const std::shared_ptr<const MappedFile>& file) {
  const std::string_view bytes = file->bytes();
  const NpyHeader header = ParseNpyHeader(bytes, bytes.size());
  return ArrangeNpyElements(
      header, Tensor::Map(header.element, header.shape, file, bytes.substr(header.data_offset)));
}

void WriteNpy(const std::string& path, const Tensor& tensor) {
  using enum ElementType;
  const ElementType element = tensor.element();
  const ElementType nearest = IsFloat(element) ? kF32 : IsSignedInteger(element) ? kI8 : kU8;
  Tensor stored = element == kBF16 || IsTiny(element) ? Convert(tensor, nearest) : tensor;
  if (HoldsStrings(tensor)) stored = CharactersOfStrings(tensor);
  const auto* type = std::ranges::find(kTypeCodes, stored.element(), &TypeCode::element);
  Expect(type != kTypeCodes.end(), "an absent tensor is written");
  const std::string code =
      HoldsStrings(tensor)
          ? Format("{}{}", type->element == ElementType::kU8 ? 'S' : 'U', stored.shape().back())
          : std::string(type->code);
  std::string text = Format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                            ByteWidth(type->element) == 1 ? '|' : '<', code, Join(tensor.shape()),
                            tensor.rank() == 1 ? "," : "");
  constexpr int64_t kPrefixBytes = 10;
  text.resize(RoundUp(kPrefixBytes + std::ssize(text) + 1, 64) - kPrefixBytes - 1, ' ');
  text += '\n';
  std::string prefix("\x93NUMPY\1\0", 8);
  prefix += {static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  WriteFileAtomically(path, {prefix, text, stored.bytes()});
}

}  // namespace tensorsan
