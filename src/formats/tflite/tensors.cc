#include "formats/tflite/tensors.h"

#include <algorithm>
#include <array>

#include "base/limits.h"
#include "formats/stored_tensor.h"
#include "formats/tensorflow/files/tensors.h"
#include "formats/tflite/sparse.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan::tflite {
namespace {

using enum ElementType;

enum TensorField {
  kShape,
  kType,
  kBuffer,
  kName,
  kQuantization,
  kIsVariable,
  kSparsity,
  kShapeSignature,
  kExternal = 10
};
enum QuantizationField { kScale = 2, kZeroPoint, kDetailsType, kQuantizedDimension = 6 };
enum BufferField { kData, kOffset, kSize };
constexpr int kModelBuffers = 4;
constexpr int kInt4 = 17;

Coding ReadCoding(const Table& parameters, const TensorInfo& info) {
  if (parameters.Number<uint8_t>(kDetailsType) != 0) {
    throw Error(ErrorKind::kUnsupported, "it is quantised by blocks, or by a custom scheme",
                "convert the model with a scale for each tensor or channel");
  }
  const std::vector<float> scales = parameters.List<float, float>(kScale);
  std::vector<int64_t> zeros = parameters.List<int64_t>(kZeroPoint);
  if (scales.empty() || scales == std::vector{0.0F} || !IsInteger(info.element)) return {};
  zeros.resize(scales.size(), zeros.empty() ? 0 : zeros[0]);
  const Shape shape = scales.size() > 1 ? Shape{std::ssize(scales)} : Shape();
  Coding coding{Tensor::Of(shape, scales), Convert(Tensor::Of(shape, zeros), info.element)};
  if (shape.empty()) return coding;
  // Old converters give a bias the axis of its filter.
  coding.axis = info.shape.size() == 1 ? 0 : parameters.Number<int32_t>(kQuantizedDimension);
  Require(coding.axis >= 0 && coding.axis < std::ssize(info.shape) && info.shape[coding.axis] == shape[0],
          "its {} scales do not suit axis {} of {}", shape[0], coding.axis, ToString(info.shape));
  return coding;
}

Tensor Widened(const Shape& shape, std::string_view pairs) {
  Require((ElementCount(shape) + 1) / 2 == std::ssize(pairs), "its 4-bit codes do not fill {}",
          ToString(shape));
  Tensor codes = Tensor::Uninitialized(kI8, shape);
  const std::span<int8_t> wide = codes.mutable_values<int8_t>();
  for (size_t i = 0; i < wide.size(); ++i) {
    const int nibble = static_cast<uint8_t>(pairs[i / 2]) >> (i % 2 * 4) & 15;
    wide[i] = static_cast<int8_t>((nibble ^ 8) - 8);
  }
  return codes;
}

// A count, the offset of each text and of the end, and then the texts.
Tensor ReadTexts(const Shape& shape, std::string_view bytes) {
  const FlatBuffer list(bytes);
  const auto count = list.Number<int32_t>(0);
  Require(count == ElementCount(shape), "it has {} texts for {}", count, ToString(shape));
  std::vector<std::string_view> texts;
  for (uint64_t i = 1; i <= count; ++i) {
    const auto start = list.Number<uint32_t>(4 * i);
    texts.push_back(list.Bytes(start, uint64_t{list.Number<uint32_t>(4 * i + 4)} - start));
  }
  return MakeStrings(shape, texts);
}

}  // namespace

bool Coding::IsSameScalar(const Coding& other) const {
  return scale && scale.rank() == 0 && Identical(scale, other.scale) &&
         Identical(zero_point, other.zero_point);
}

ElementType ElementTypeOf(int64_t tensor_type) {
  constexpr std::array kTypes = {kF32,     kF16,     kI32, kU8,  kI64,     kString, kBool,
                                 kI16,     kUnknown, kI8,  kF64, kUnknown, kU64,    kUnknown,
                                 kUnknown, kU32,     kU16, kI8,  kBF16};
  return tensor_type >= 0 && tensor_type < std::ssize(kTypes) ? kTypes[tensor_type] : kUnknown;
}

TensorInfo ReadTensorInfo(const Table& tensor, int64_t number) {
  TensorInfo info{.name = tensor.Text(kName),
                  .element = ElementTypeOf(tensor.Number<int8_t>(kType)),
                  .shape = tensor.List<int32_t>(kShape),
                  .free_shape = tensor.List<int32_t>(kShapeSignature),
                  .is_variable = tensor.Number<uint8_t>(kIsVariable) != 0};
  if (info.name.empty()) info.name = Format("tensor_{}", number);
  if (info.free_shape.size() != info.shape.size()) info.free_shape = info.shape;
  try {
    Require(std::ssize(info.shape) <= kMaxRank, "it has more axes than the limit of {}", kMaxRank);
    info.coding = ReadCoding(tensor.Child(kQuantization), info);
  } catch (const Error& error) {
    throw error.Within(Format("tensor {}", Quoted(info.name)));
  }
  return info;
}

Tensor ReadConstant(const File& file, const Table& tensor, const TensorInfo& info) {
  try {
    if (tensor.Number<uint32_t>(kExternal) != 0)
      throw Error(ErrorKind::kUnsupported, "it lies in another file",
                  "convert the model with its weights inside");
    const auto number = tensor.Number<uint32_t>(kBuffer);
    const Table buffer = number != 0 ? file.model.At(kModelBuffers, number, "buffer") : Table();
    // In a file of more than 2 GB, the weights follow the FlatBuffer.
    const auto offset = buffer.Number<uint64_t>(kOffset);
    const std::string_view bytes =
        offset > 1 ? file.buffer.Bytes(offset, buffer.Number<uint64_t>(kSize)) : buffer.Bytes(kData);
    if (bytes.empty() && std::ranges::count(info.shape, 0) == 0 && !tensor.Has(kSparsity)) return {};
    if (info.element == kUnknown) Fail(ErrorKind::kUnsupported, "its type is not supported");
    const int64_t size = StoredByteSize(info.element, info.shape);
    if (size == 0) return Tensor::Zeros(info.element, info.shape);
    const bool is_packed = tensor.Number<int8_t>(kType) == kInt4;
    if (!is_packed && info.element != kString && !tensor.Has(kSparsity))
      return tf::MapTensor(info.element, info.shape, file.mapped, bytes);
    file.buffer.Charge(size + bytes.size());
    if (info.element == kString) return ReadTexts(info.shape, bytes);
    return is_packed ? Widened(info.shape, bytes)
                     : Densified(tensor.Child(kSparsity), info.element, info.shape, bytes);
  } catch (const Error& error) {
    throw error.Within(Format("weight {}", Quoted(info.name)));
  }
}

}  // namespace tensorsan::tflite
