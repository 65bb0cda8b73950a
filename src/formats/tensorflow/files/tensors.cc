#include "formats/tensorflow/files/tensors.h"

#include <array>
#include <cstring>

#include "base/limits.h"
#include "base/memory.h"
#include "formats/onnx/wire.h"
#include "formats/stored_tensor.h"
#include "tensor/strings.h"

namespace tensorsan::tf {
namespace {

using enum ElementType;
using onnx::Field;
using onnx::ForEachField;

// Fewer copies of one value than this are stored.
constexpr int64_t kLeastFill = 1024;

// A TensorProto's values, whichever field holds them.
struct Listed {
  std::string floats;
  std::vector<int64_t> integers;
  std::vector<std::string_view> texts;
};

// The last value stands for all that are missing, and no value for zeros.
Tensor FromList(ElementType element, const Shape& shape, Listed& listed) {
  const int64_t count = ElementCount(shape);
  if (element == kString) {
    RequireMemory(count * sizeof(std::string_view));
    listed.texts.resize(count, listed.texts.empty() ? "" : listed.texts.back());
    return MakeStrings(shape, listed.texts);
  }
  const auto width = static_cast<size_t>(ByteWidth(element));
  std::string bytes = std::move(listed.floats);
  for (const int64_t& integer : listed.integers) bytes.append(reinterpret_cast<const char*>(&integer), width);
  const size_t given = bytes.size() / width;
  Tensor tensor = Tensor::Zeros(element, shape);
  for (size_t i = 0; given > 0 && i < count; ++i)
    std::memcpy(tensor.mutable_data() + i * width, &bytes[std::min(i, given - 1) * width], width);
  return WithCanonicalBools(std::move(tensor));
}

}  // namespace

ElementType ElementTypeOf(int64_t data_type) {
  constexpr int64_t kReference = 100;  // Added to the type of a variable of TensorFlow 1.
  constexpr std::array kTypes = {kUnknown, kF32, kF64,     kI32,     kU8,      kI16,     kI8,   kString,
                                 kUnknown, kI64, kBool,    kUnknown, kUnknown, kUnknown, kBF16, kUnknown,
                                 kUnknown, kU16, kUnknown, kF16,     kUnknown, kUnknown, kU32,  kU64};
  if (data_type > kReference) data_type -= kReference;
  return data_type >= 0 && data_type < std::ssize(kTypes) ? kTypes[data_type] : kUnknown;
}

std::optional<Shape> ParseShape(std::string_view message) {
  Shape shape;
  bool is_unranked = false;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 3) is_unranked = field.Integer() != 0;
    if (field.number() != 2) return;
    Require(std::ssize(shape) < kMaxRank, "a shape has more axes than the limit of {}", kMaxRank);
    shape.push_back(0);
    ForEachField(field.Bytes(), [&](const Field& part) {
      if (part.number() == 1) shape.back() = std::max<int64_t>(part.Integer(), -1);
    });
  });
  return is_unranked ? std::nullopt : std::optional(shape);
}

StoredTensor ParseTensor(std::string_view message, const std::shared_ptr<const MappedFile>& file) {
  ElementType element = kUnknown;
  Shape shape;
  std::string_view content;
  Listed listed;
  ForEachField(message, [&](const Field& field) {
    // clang-format off
    switch (field.number()) {
      case 1: element = ElementTypeOf(field.Integer()); break;
      case 2: shape = ParseShape(field.Bytes()).value_or(Shape{-1}); break;
      case 4: content = field.Bytes(); break;
      case 5: listed.floats += field.FixedWidthBytes(sizeof(float)); break;
      case 6: listed.floats += field.FixedWidthBytes(sizeof(double)); break;
      case 8: listed.texts.push_back(field.Bytes()); break;
      case 7: case 10: case 11: case 13: case 16: case 17: field.AppendIntegers(listed.integers); break;
      default: break;
    }
    // clang-format on
  });
  if (element == kUnknown) return {};
  StoredByteSize(element, shape);
  if (!content.empty()) return {MapTensor(element, shape, file, content)};
  const size_t given =
      listed.floats.size() / ByteWidth(element) + listed.integers.size() + listed.texts.size();
  const int64_t count = ElementCount(shape);
  if (given <= 1 && count >= kLeastFill) return {FromList(element, {}, listed), shape};
  if ((count - static_cast<int64_t>(given)) * ByteWidth(element) > kMaxFoldedGrowthBytes) {
    Fail(ErrorKind::kLimit,
         "a constant lists {} of its {} elements, and the rest take more than the limit of {}", given, count,
         FormatBytes(kMaxFoldedGrowthBytes));
  }
  return {FromList(element, shape, listed)};
}

Tensor MapTensor(ElementType element, const Shape& shape, const std::shared_ptr<const MappedFile>& file,
                 std::string_view bytes) {
  Require(element != kString, "a tensor of text is stored as numbers");
  const int64_t size = StoredByteSize(element, shape);
  Require(size == std::ssize(bytes), "a tensor of {}{} needs {} bytes, and has {}", element, ToString(shape),
          size, bytes.size());
  return WithCanonicalBools(Tensor::Map(element, shape, file, bytes));
}

std::vector<std::string_view> FieldsNumbered(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == number) found.push_back(field.Bytes());
  });
  return found;
}

std::string_view FieldNumbered(std::string_view message, uint32_t number) {
  const std::vector<std::string_view> found = FieldsNumbered(message, number);
  return found.empty() ? "" : found.back();
}

std::pair<std::string_view, std::string_view> ParseEntry(std::string_view message) {
  std::pair<std::string_view, std::string_view> entry;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 1) entry.first = field.Bytes();
    if (field.number() == 2) entry.second = field.Bytes();
  });
  return entry;
}

}  // namespace tensorsan::tf
