#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/element_type.h"
#include "tensor/shape.h"

namespace tensorsan {

class CacheBuffer;
class MappedFile;

// A row-major array. Copies share their elements, so only the maker of a tensor may write to it. It is dense,
// unless it is a cache, which only a caller who asks for one ever meets: see tensor/cache.h.
class Tensor {
 public:
  Tensor() = default;  // Absent, as an omitted operand is.

  static Tensor Uninitialized(ElementType element, Shape shape);
  static Tensor Zeros(ElementType element, Shape shape);
  static Tensor Filled(ElementType element, Shape shape, double value);

  // `data` must outlive the tensor and its copies.
  static Tensor Borrow(ElementType element, Shape shape, const void* data);

  // Shares memory that came from elsewhere. Whoever holds the last copy of the tensor may write to it.
  static Tensor Adopt(ElementType element, Shape shape, std::shared_ptr<std::byte> data);

  // Points at `bytes`, a part of `file` of just the right size. If they are misaligned, data() copies them.
  static Tensor Map(ElementType element, Shape shape, std::shared_ptr<const MappedFile> file,
                    std::string_view bytes);

  template <typename T>
  static Tensor Of(Shape shape, const std::vector<T>& values) {
    Tensor tensor = Uninitialized(kElementTypeOf<T>, std::move(shape));
    Expect(tensor.size() == std::ssize(values), "a tensor's values do not fill its shape");
    std::copy(values.begin(), values.end(), tensor.mutable_values<T>().begin());
    return tensor;
  }
  template <typename T>
  static Tensor Vector(const std::vector<T>& values) {
    return Of<T>({std::ssize(values)}, values);
  }
  template <typename T>
  static Tensor Scalar(T value) {
    return Of<T>({}, {value});
  }

  explicit operator bool() const { return element_ != ElementType::kUnknown; }
  ElementType element() const { return element_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size() const { return size_; }
  size_t byte_size() const { return size_ * ByteWidth(element_); }

  const std::byte* data() const { return realigned_ == nullptr ? data_.get() : Realign(); }
  std::byte* mutable_data() { return data_.get(); }

  // These never copy, so a mapped tensor's bytes may be misaligned.
  const std::byte* stored_data() const { return data_.get(); }
  std::string_view bytes() const { return {reinterpret_cast<const char*>(stored_data()), byte_size()}; }

  bool is_mapped() const { return file_ != nullptr; }

  // Nothing else can read the elements, so their memory may be used again.
  bool is_sole_owner() const { return data_.use_count() == 1 && file_ == nullptr && cache_ == nullptr; }

  // Null for a dense tensor.
  CacheBuffer* cache() const { return cache_; }

  template <typename T>
  std::span<const T> values() const {
    Expect(element_ == kElementTypeOf<T>, "a tensor is read as the wrong type");
    return {reinterpret_cast<const T*>(data()), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    Expect(element_ == kElementTypeOf<T>, "a tensor is written as the wrong type");
    return {reinterpret_cast<T*>(mutable_data()), static_cast<size_t>(size_)};
  }

  // These convert from any element type. For whole tensors, Convert is much faster.
  double FloatAt(int64_t position) const;
  int64_t IntegerAt(int64_t position) const;
  std::vector<int64_t> Integers() const;

  // The shortest text that reads back as the element: "1.5", "-inf", "nan", "true".
  std::string TextAt(int64_t position) const;

  // Shares the elements.
  Tensor Reshaped(Shape shape) const;
  Tensor Clone() const;

  // If the elements are mapped, lets the system drop their pages until they are read again.
  void ReleasePages() const;

 private:
  friend class CacheBuffer;
  struct Realigned;

  Tensor(ElementType element, Shape shape);
  const std::byte* Realign() const;

  ElementType element_ = ElementType::kUnknown;
  Shape shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte> data_;

  // data_ keeps these alive.
  const MappedFile* file_ = nullptr;
  Realigned* realigned_ = nullptr;
  CacheBuffer* cache_ = nullptr;
};

// The same element type, shape and bits.
bool Identical(const Tensor& a, const Tensor& b);

// Copies `count` elements between tensors of one element width.
void CopyElements(const Tensor& from, int64_t from_position, Tensor& to, int64_t to_position, int64_t count);

// "float32[1, 128]".
std::string Describe(const Tensor& tensor);

}  // namespace tensorsan
