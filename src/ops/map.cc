#include "ops/map.h"

#include "ops/strided.h"

namespace tensorsan {
namespace {

constexpr int64_t kBlockElements = 256;

// Sizes are taken to fit in int32, but arithmetic on a size and a number this large may well wrap.
bool MayWrapInt32(const Dim& operand) {
  return operand.is_constant() && !std::in_range<int16_t>(operand.constant());
}

}  // namespace

void MapBlocks(Tensors operands, ElementType read, ElementType written, Tensor& result,
               FunctionRef<void(const MapBlock&)> compute) {
  const int64_t capacity = std::min(kBlockElements, result.size());
  std::vector<StridedReader> readers;
  for (const Tensor& operand : operands)
    readers.push_back(StridedReader::Broadcasting(operand, result.shape()));
  Tensor inputs = Tensor::Uninitialized(read, {std::ssize(readers), capacity});
  Tensor outputs = Tensor::Uninitialized(written, {capacity});
  for (int64_t first = 0; first < result.size(); first += capacity) {
    const int64_t count = std::min(capacity, result.size() - first);
    for (size_t i = 0; i < readers.size(); ++i) {
      readers[i].Read(read, inputs.mutable_data() + i * count * ByteWidth(read), count);
    }
    compute({first, count, inputs.data(), outputs.mutable_data()});
    ConvertElements(written, outputs.data(), result.element(),
                    result.mutable_data() + first * ByteWidth(result.element()), count);
  }
}

TensorType InferBroadcast(Types operands, Accepts accepts) {
  RequireElement(operands[0], accepts);
  Dims dims = operands[0].dims();
  for (size_t i = 1; i < operands.size(); ++i) {
    RequireSameElement(operands[0], operands[i]);
    dims = BroadcastShapes(dims, operands[i].dims());
  }
  return {operands[0].element, std::move(dims)};
}

TensorType MapContents(TensorType result, Types operands, DimRule rule) {
  const std::optional<int64_t> length = ContentsLength(result);
  const auto has_contents = [](const TensorType& type) { return type.contents.has_value(); };
  if (!length || !std::ranges::all_of(operands, has_contents)) return result;
  Dims contents;
  Dims arguments;
  for (int64_t i = 0; i < *length; ++i) {
    arguments.clear();
    for (const TensorType& type : operands)
      arguments.push_back((*type.contents)[type.contents->size() == 1 ? 0 : i]);
    const std::optional<Dim> value = rule(arguments);
    if (!value) return result;
    if (!value->is_constant()) {
      const bool overflowed = std::ranges::all_of(arguments, &Dim::is_constant);
      if (overflowed ||
          (result.element == ElementType::kI32 && std::ranges::any_of(arguments, MayWrapInt32))) {
        return result;
      }
    }
    contents.push_back(*value);
  }
  return WithContents(std::move(result), std::move(contents));
}

}  // namespace tensorsan
