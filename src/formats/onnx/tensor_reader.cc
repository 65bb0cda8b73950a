#include "formats/onnx/tensor_reader.h"

#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/arithmetic.h"
#include "formats/onnx/bit_stream.h"
#include "formats/onnx/proto.h"
#include "formats/onnx/wire.h"
#include "formats/stored_tensor.h"
#include "tensor/strings.h"

namespace tensorsan::onnx {
namespace {

// A few bytes of sparse tensors can ask for any amount of memory.
constexpr int64_t kMaxExpandedBytes = int64_t{1} << 30;

constexpr int64_t kComplex64 = 14;
constexpr int64_t kComplex128 = 15;

struct TensorFields {
  Shape shape;
  int64_t data_type = 0;
  std::optional<std::string_view> raw;
  std::vector<std::string_view> floats;  // The pieces of float_data.
  std::vector<std::string_view> doubles;
  std::vector<std::string_view> strings;
  std::vector<int64_t> integers;  // From int32_data, int64_data or uint64_data.
  bool external = false;
  std::string_view location;
  std::string_view offset;
  std::string_view length;
};

void ParseExternalEntry(std::string_view message, TensorFields& fields) {
  const auto [key, value] = ParseKeyValue(message);
  if (key == "location") fields.location = value;
  if (key == "offset") fields.offset = value;
  if (key == "length") fields.length = value;
}

TensorFields ParseFields(std::string_view message) {
  TensorFields fields;
  ForEachField(message, [&](const Field& field) {
    // clang-format off
    switch (field.number()) {
      case 1: field.AppendIntegers(fields.shape); break;
      case 2: fields.data_type = field.Integer(); break;
      case 3: Fail(ErrorKind::kUnsupported, "it is stored in segments, which is not supported");
      case 4: fields.floats.push_back(field.FixedWidthBytes(sizeof(float))); break;
      case 5: case 7: case 11: field.AppendIntegers(fields.integers); break;
      case 6: fields.strings.push_back(field.Bytes()); break;
      case 9: fields.raw = field.Bytes(); break;
      case 10: fields.doubles.push_back(field.FixedWidthBytes(sizeof(double))); break;
      case 13: ParseExternalEntry(field.Bytes(), fields); break;
      case 14: fields.external = field.Integer() == 1; break;
      default: break;
    }
    // clang-format on
  });
  return fields;
}

void RequireAmount(int64_t found, int64_t needed, std::string_view unit, ElementType element,
                   const Shape& shape) {
  if (found == needed) return;
  Fail(ErrorKind::kInvalid, "it holds {}, but {}{} needs {}", Counted(found, unit), element, ToString(shape),
       Counted(needed, unit));
}

int64_t ParseByteCount(std::string_view text, std::string_view what) {
  if (text.empty()) return 0;
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  Require(error == std::errc() && end == text.data() + text.size() && count >= 0,
          "the {} of its external data is {}, which is not a valid number of bytes", what, Quoted(text));
  return count;
}

Tensor MapExternal(const TensorFields& fields, ElementType element, int64_t bytes, ExternalFiles& files) {
  const int64_t offset = ParseByteCount(fields.offset, "offset");
  const int64_t length = ParseByteCount(fields.length, "length");
  if (length != 0) RequireAmount(length, bytes, "byte", element, fields.shape);
  const std::shared_ptr<const MappedFile> file = files.Open(fields.location);
  const int64_t size = std::ssize(file->bytes());
  if (offset > size || bytes > size - offset) {
    throw Error(ErrorKind::kInvalid,
                Format("its external data file {} is too short: {} at offset {} run past the end, at {}",
                       Quoted(fields.location), Counted(bytes, "byte"), offset, size),
                "download or export the model and its data again, together");
  }
  return Tensor::Map(element, fields.shape, file, file->bytes().substr(offset, bytes));
}

Tensor JoinPieces(const std::vector<std::string_view>& pieces, ElementType element, const Shape& shape,
                  const std::shared_ptr<const MappedFile>& file) {
  int64_t bytes = 0;
  for (const std::string_view piece : pieces) bytes += std::ssize(piece);
  RequireAmount(bytes / ByteWidth(element), ElementCount(shape), "element", element, shape);
  if (pieces.size() == 1) return Tensor::Map(element, shape, file, pieces[0]);
  Tensor tensor = Tensor::Uninitialized(element, shape);
  char* next = reinterpret_cast<char*>(tensor.mutable_data());
  for (const std::string_view piece : pieces) next = std::ranges::copy(piece, next).out;
  return tensor;
}

// The low bytes of each integer are the element. For a 16-bit float, they are its bits.
Tensor NarrowIntegers(const std::vector<int64_t>& integers, ElementType element, const Shape& shape) {
  RequireAmount(std::ssize(integers), ElementCount(shape), "element", element, shape);
  Tensor tensor = Tensor::Uninitialized(element, shape);
  const size_t width = ByteWidth(element);
  for (size_t i = 0; i < integers.size(); ++i) {
    const int64_t value = element == ElementType::kBool ? int64_t{integers[i] != 0} : integers[i];
    std::memcpy(tensor.mutable_data() + i * width, &value, width);
  }
  return tensor;
}

// Raw bytes must never be taken for handles.
Tensor ReadStrings(const TensorFields& fields) {
  Require(!fields.external && fields.raw.value_or("").empty(),
          "its strings are raw or external data, which ONNX forbids");
  RequireAmount(std::ssize(fields.strings), ElementCount(fields.shape), "element", ElementType::kString,
                fields.shape);
  return MakeStrings(fields.shape, fields.strings);
}

Tensor Decode(const TensorFields& fields, ElementType element, const std::shared_ptr<const MappedFile>& file,
              ExternalFiles& external) {
  const int64_t bytes = StoredByteSize(element, fields.shape);
  if (element == ElementType::kString) return ReadStrings(fields);
  if (fields.external) return WithCanonicalBools(MapExternal(fields, element, bytes, external));
  if (fields.raw && !fields.raw->empty()) {
    RequireAmount(std::ssize(*fields.raw), bytes, "byte", element, fields.shape);
    return WithCanonicalBools(Tensor::Map(element, fields.shape, file, *fields.raw));
  }
  if (element == ElementType::kF32) return JoinPieces(fields.floats, element, fields.shape, file);
  if (element == ElementType::kF64) return JoinPieces(fields.doubles, element, fields.shape, file);
  return NarrowIntegers(fields.integers, element, fields.shape);
}

// `indices` holds either flat positions or rows of coordinates.
int64_t SparsePosition(const Tensor& indices, int64_t entry, const Tensor& dense) {
  const auto checked = [](int64_t index, int64_t extent) {
    Require(index >= 0 && index < extent, "its sparse index {} is out of bounds for the size {}", index,
            extent);
    return index;
  };
  if (indices.rank() == 1) return checked(indices.IntegerAt(entry), dense.size());
  int64_t position = 0;
  for (int64_t axis = 0; axis < dense.rank(); ++axis) {
    const int64_t extent = dense.shape()[axis];
    position = position * extent + checked(indices.IntegerAt(entry * dense.rank() + axis), extent);
  }
  return position;
}

}  // namespace

ElementType ElementTypeOf(int64_t data_type) {
  if (const auto element = ElementTypeNumbered(data_type); element && element != ElementType::kUnknown) {
    return *element;
  }
  Require(data_type != 0, "it has no element type");
  if (data_type == kComplex64 || data_type == kComplex128) {
    throw Error(ErrorKind::kUnsupported,
                Format("its element type complex{} is not supported", data_type == kComplex64 ? 64 : 128),
                "hold the real and the imaginary parts along a last axis of size 2");
  }
  Fail(ErrorKind::kInvalid, "it has the unknown element type {}", data_type);
}

Tensor TensorReader::Read(std::string_view message) {
  TensorFields fields = ParseFields(message);
  const ElementType element = ElementTypeOf(fields.data_type);
  // As varints, elements of 6 bits have one each.
  if (!IsPacked(element) || (BitWidth(element) == 6 && !fields.external && fields.raw.value_or("").empty()))
    return Decode(fields, element, file_, external_);
  const Shape shape = fields.shape;
  fields.shape = {CeilDivide(CheckedMultiply(StoredByteSize(element, shape), BitWidth(element)), 8)};
  const Tensor packed = Decode(fields, ElementType::kU8, file_, external_);
  Tensor tensor = UnpackBits(packed.values<uint8_t>(), element, shape);
  packed.ReleasePages();
  return tensor;
}

Tensor TensorReader::ReadSparse(std::string_view message) {
  Tensor values;
  Tensor indices = Tensor::Vector<int64_t>({});
  Shape shape;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 1) values = Read(field.Bytes());
    if (field.number() == 2) indices = Read(field.Bytes());
    if (field.number() == 3) field.AppendIntegers(shape);
  });
  Require(values && values.rank() == 1, "its sparse values are not a list");
  const int64_t count = values.size();
  Require(IsInteger(indices.element()) &&
              (indices.shape() == Shape{count} || indices.shape() == Shape{count, std::ssize(shape)}),
          "its sparse indices, {}, do not fit {} in the shape {}", tensorsan::Describe(indices),
          Counted(count, "value"), ToString(shape));
  expanded_bytes_ = CheckedAdd(expanded_bytes_, StoredByteSize(values.element(), shape));
  if (expanded_bytes_ > kMaxExpandedBytes) {
    throw Error(ErrorKind::kLimit,
                Format("with its shape {}, the sparse tensors need more memory than the limit of {}",
                       ToString(shape), FormatBytes(kMaxExpandedBytes)),
                "store large weights dense, as external data");
  }
  Tensor dense = Tensor::Zeros(values.element(), shape);
  for (int64_t i = 0; i < count; ++i) CopyElements(values, i, dense, SparsePosition(indices, i, dense), 1);
  return OwningStrings(dense);
}

}  // namespace tensorsan::onnx
