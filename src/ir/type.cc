#include "ir/type.h"

#include <algorithm>

#include "tensor/convert.h"

namespace tensorsan {
namespace {

std::optional<std::vector<int64_t>> AllConstants(const std::optional<Dims>& dims) {
  if (!dims || !std::ranges::all_of(*dims, &Dim::is_constant)) return std::nullopt;
  std::vector<int64_t> values(dims->size());
  std::ranges::transform(*dims, values.begin(), &Dim::constant);
  return values;
}

}  // namespace

TensorType TensorType::Of(ElementType element, const Shape& shape) {
  return {element, Dims(shape.begin(), shape.end())};
}

TensorType TensorType::OfConstant(const Tensor& value) {
  if (!value) return {};
  TensorType type = Of(value.element(), value.shape());
  type.constant = value;
  using enum ElementType;
  const bool holds_sizes = type.element == kI64 || type.element == kI32 || type.element == kBool;
  if (holds_sizes && value.rank() <= 1 && value.size() <= kMaxContents) {
    const std::vector<int64_t> integers = value.Integers();
    type.contents = Dims(integers.begin(), integers.end());
  }
  return type;
}

std::optional<Shape> TensorType::StaticShape() const { return AllConstants(shape); }

Tensor TensorType::KnownValue() const {
  if (constant) return constant;
  const auto values = AllConstants(contents);
  const auto sizes = values ? StaticShape() : std::nullopt;
  return sizes ? Convert(Tensor::Of(*sizes, *values), element) : Tensor();
}

Dims BroadcastShapes(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    const std::optional<Dim> size = Broadcast(result[skipped + axis], shorter[axis]);
    if (!size) Fail(ErrorKind::kShape, "the shapes {} and {} do not broadcast", ToString(a), ToString(b));
    result[skipped + axis] = *size;
  }
  return result;
}

TensorType Merge(const TensorType& a, const TensorType& b) {
  if (a.element != b.element) return {};
  if (!a.shape || !b.shape || a.rank() != b.rank()) return {a.element};
  TensorType merged{a.element, a.shape};
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    if (a.dim(axis) != b.dim(axis)) (*merged.shape)[axis] = Dim::Unknown();
  }
  return merged;
}

bool Conflict(const TensorType& a, const TensorType& b) {
  if (a && b && a.element != b.element) return true;
  return a.shape && b.shape &&
         !std::ranges::equal(*a.shape, *b.shape, [](const Dim& x, const Dim& y) { return !Conflict(x, y); });
}

std::string Describe(const TensorType& type) {
  return Format("{}{}", type.element, type.shape ? ToString(*type.shape) : "[...]");
}

}  // namespace tensorsan
