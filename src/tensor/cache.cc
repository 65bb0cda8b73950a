#include "tensor/cache.h"

namespace tensorsan {

Tensor CacheBuffer::Start(ElementType element, Shape shape, int64_t axis, int64_t capacity) {
  const auto buffer = std::make_shared<CacheBuffer>(axis, capacity, shape[axis]);
  Shape room = shape;
  room[axis] = capacity;
  buffer->bytes_ = Tensor::Uninitialized(element, std::move(room)).data_;
  Tensor tensor = Tensor::Adopt(element, std::move(shape), {buffer, buffer->bytes_.get()});
  tensor.cache_ = buffer.get();
  return tensor;
}

Tensor CacheBuffer::Extend(const Tensor& past, int64_t length) {
  CacheBuffer* buffer = past.cache_;
  if (buffer == nullptr || length > buffer->capacity_) return {};
  Shape shape = past.shape();
  int64_t longest = std::exchange(shape[buffer->axis_], length);
  if (!buffer->length_.compare_exchange_strong(longest, length)) return {};
  Tensor present = Tensor::Adopt(past.element(), std::move(shape), past.data_);
  present.cache_ = buffer;
  return present;
}

std::vector<int64_t> StridesOf(const Tensor& tensor) {
  Shape room = tensor.shape();
  if (const CacheBuffer* buffer = tensor.cache()) room[buffer->axis()] = buffer->capacity();
  return Strides(room);
}

Tensor Dense(const Tensor& tensor) {
  const CacheBuffer* buffer = tensor.cache();
  if (buffer == nullptr) return tensor;
  Tensor dense = Tensor::Uninitialized(tensor.element(), tensor.shape());
  const auto [outer, length, inner] = SplitAround(tensor.shape(), buffer->axis());
  for (int64_t row = 0; row < outer; ++row) {
    CopyElements(tensor, row * buffer->capacity() * inner, dense, row * length * inner, length * inner);
  }
  return dense;
}

std::vector<Tensor> Dense(std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor.cache() != nullptr) tensor = Dense(tensor);
  }
  return tensors;
}

}  // namespace tensorsan
