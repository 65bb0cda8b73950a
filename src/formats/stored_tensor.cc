#include "formats/stored_tensor.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/limits.h"

namespace tensorsan {

int64_t StoredByteSize(ElementType element, const Shape& shape) {
  if (shape.size() > kMaxRank) {
    Fail(ErrorKind::kLimit, "it has rank {}, and the limit is {}", shape.size(), kMaxRank);
  }
  // ElementCount would call this a fault of the model's shapes, and it is one of the file.
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    Fail(ErrorKind::kInvalid, "its shape {} has a negative dimension", ToString(shape));
  }
  return CheckedMultiply(ElementCount(shape), ByteWidth(element));
}

Tensor WithCanonicalBools(Tensor tensor) {
  const auto is_canonical = [](char byte) { return byte == 0 || byte == 1; };
  if (tensor.element() != ElementType::kBool || std::ranges::all_of(tensor.bytes(), is_canonical)) {
    return tensor;
  }
  Tensor canonical = Tensor::Uninitialized(ElementType::kBool, tensor.shape());
  std::ranges::transform(tensor.bytes(), canonical.mutable_values<bool>().begin(),
                         [](char byte) { return byte != 0; });
  return canonical;
}

}  // namespace tensorsan
