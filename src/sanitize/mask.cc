#include "sanitize/mask.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/evaluator.h"
#include "ops/movement.h"
#include "sanitize/screen.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {

Mask Mask::All(const Shape& shape) {
  return Where(shape, [](int64_t /*position*/) { return true; });
}

Mask Mask::Of(const Shape& shape, const std::vector<int64_t>& positions) {
  Mask mask;
  if (!positions.empty()) mask.flags_ = Tensor::Zeros(ElementType::kBool, shape);
  for (const int64_t position : positions) mask.flags_.mutable_values<bool>()[position] = true;
  return mask;
}

Mask Mask::OfNonZero(const Tensor& tensor) {
  const Tensor flags = Convert(tensor, ElementType::kBool);
  return Where(tensor.shape(), [bytes = flags.data()](int64_t i) { return bytes[i] != std::byte{0}; });
}

Mask Mask::OfNan(const Tensor& tensor) {
  if (!HoldsNan(tensor)) return {};
  const Tensor wide = Convert(tensor, ElementType::kF64);
  return Where(tensor.shape(), [values = wide.values<double>()](int64_t i) { return std::isnan(values[i]); });
}

Mask Mask::OfInfinity(const Tensor& tensor) {
  if (!tensor || !IsFloat(tensor.element())) return {};
  if (tensor.element() == ElementType::kF32 && !HoldsNonFinite(tensor)) return {};
  const Tensor wide = Convert(tensor, ElementType::kF64);
  return Where(tensor.shape(), [values = wide.values<double>()](int64_t i) { return std::isinf(values[i]); });
}

Mask Mask::OfDifference(const Tensor& a, const Tensor& b) {
  if (HoldsStrings(a)) return Where(a.shape(), [&](int64_t i) { return StringAt(a, i) != StringAt(b, i); });
  const int width = ByteWidth(a.element());
  return Where(a.shape(), [&](int64_t i) {
    return std::memcmp(a.data() + i * width, b.data() + i * width, width) != 0;
  });
}

int64_t Mask::First() const {
  const std::span<const bool> flags = flags_.values<bool>();
  return std::ranges::find(flags, true) - flags.begin();
}

int64_t Mask::Count() const { return flags_ ? std::ranges::count(flags_.values<bool>(), true) : 0; }

Mask Mask::BroadcastTo(const Shape& shape) const {
  if (!flags_ || flags_.shape() == shape) return *this;
  // Clip's bounds have one element, at any rank.
  if (flags_.size() == 1) return All(shape);
  return OfNonZero(EvaluateOp(Expand{}, std::vector{flags_, Tensor::Vector(shape)}, 1)[0]);
}

Mask operator|(const Mask& a, const Mask& b) {
  if (!a || !b) return a ? a : b;
  return Mask::Where(a.flags_.shape(), [&](int64_t i) { return a.Contains(i) || b.Contains(i); });
}

Mask operator&(const Mask& a, const Mask& b) {
  if (!a || !b) return {};
  return Mask::Where(a.flags_.shape(), [&](int64_t i) { return a.Contains(i) && b.Contains(i); });
}

Mask operator-(const Mask& a, const Mask& b) {
  if (!a || !b) return a;
  return Mask::Where(a.flags_.shape(), [&](int64_t i) { return a.Contains(i) && !b.Contains(i); });
}

Tensor Overwritten(const Tensor& tensor, const Mask& mask, const Tensor& source) {
  if (!mask) return tensor;
  Tensor copy = tensor.Clone();
  const Tensor from = Convert(source, tensor.element());
  const size_t width = ByteWidth(tensor.element());
  const size_t step = from.size() == 1 ? 0 : width;
  for (int64_t i = 0; i < copy.size(); ++i) {
    if (mask.Contains(i)) std::memcpy(copy.mutable_data() + i * width, from.data() + i * step, width);
  }
  return copy;
}

Tensor Overwritten(const Tensor& tensor, const Mask& mask, double value) {
  return Overwritten(tensor, mask, Tensor::Scalar(value));
}

}  // namespace tensorsan
