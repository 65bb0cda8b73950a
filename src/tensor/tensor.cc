#include "tensor/tensor.h"

#include <cstring>
#include <mutex>

#include "base/arithmetic.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/memory.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

template <typename T>
T ElementAs(const Tensor& tensor, int64_t position) {
  Expect(position >= 0 && position < tensor.size(), "an element past the end of a tensor is read");
  T value{};
  ConvertElements(tensor.element(), tensor.data() + position * ByteWidth(tensor.element()), kElementTypeOf<T>,
                  &value, 1);
  return value;
}

}  // namespace

struct Tensor::Realigned {
  std::shared_ptr<const MappedFile> file;
  std::once_flag copied;
  std::shared_ptr<std::byte> copy;
};

Tensor::Tensor(ElementType element, Shape shape)
    : element_(element), shape_(std::move(shape)), size_(ElementCount(shape_)) {
  Expect(element != ElementType::kUnknown, "a tensor has no element type");
  if (rank() > kMaxRank)
    Fail(ErrorKind::kLimit, "a tensor has rank {}, and the limit is {}", rank(), kMaxRank);
  CheckedMultiply(size_, ByteWidth(element));
}

Tensor Tensor::Uninitialized(ElementType element, Shape shape) {
  Tensor tensor(element, std::move(shape));
  try {
    tensor.data_ = AllocateBytes(tensor.byte_size());
  } catch (const Error& error) {
    throw error.Within(Describe(tensor));
  }
  return tensor;
}

Tensor Tensor::Zeros(ElementType element, Shape shape) {
  Tensor tensor = Uninitialized(element, std::move(shape));
  std::memset(tensor.mutable_data(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::Filled(ElementType element, Shape shape, double value) {
  Tensor tensor = Uninitialized(element, std::move(shape));
  if (tensor.size() == 0) return tensor;
  ConvertElements(ElementType::kF64, &value, element, tensor.mutable_data(), 1);
  for (int64_t done = 1; done < tensor.size(); done *= 2) {
    CopyElements(tensor, 0, tensor, done, std::min(done, tensor.size() - done));
  }
  return tensor;
}

Tensor Tensor::Borrow(ElementType element, Shape shape, const void* data) {
  Tensor tensor(element, std::move(shape));
  tensor.data_ = {std::shared_ptr<void>(), static_cast<std::byte*>(const_cast<void*>(data))};
  return tensor;
}

Tensor Tensor::Adopt(ElementType element, Shape shape, std::shared_ptr<std::byte> data) {
  Tensor tensor(element, std::move(shape));
  tensor.data_ = std::move(data);
  return tensor;
}

Tensor Tensor::Map(ElementType element, Shape shape, std::shared_ptr<const MappedFile> file,
                   std::string_view bytes) {
  Tensor tensor = Borrow(element, std::move(shape), bytes.data());
  Expect(tensor.byte_size() == bytes.size(), "mapped bytes do not fill their tensor");
  if (bytes.empty()) return tensor.Clone();
  tensor.file_ = file.get();
  if (reinterpret_cast<uintptr_t>(bytes.data()) % ByteWidth(element) == 0) {
    tensor.data_ = {std::move(file), tensor.mutable_data()};
    return tensor;
  }
  const auto realigned = std::make_shared<Realigned>();
  realigned->file = std::move(file);
  tensor.realigned_ = realigned.get();
  tensor.data_ = {realigned, tensor.mutable_data()};
  return tensor;
}

const std::byte* Tensor::Realign() const {
  std::call_once(realigned_->copied, [&] {
    realigned_->copy = Clone().data_;
    ReleasePages();
  });
  return realigned_->copy.get();
}

double Tensor::FloatAt(int64_t position) const { return ElementAs<double>(*this, position); }
int64_t Tensor::IntegerAt(int64_t position) const { return ElementAs<int64_t>(*this, position); }

std::vector<int64_t> Tensor::Integers() const {
  std::vector<int64_t> integers(size_);
  ConvertElements(element_, data(), ElementType::kI64, integers.data(), size_);
  return integers;
}

std::string Tensor::TextAt(int64_t position) const {
  if (HoldsStrings(*this)) return Quoted(StringAt(*this, position));
  if (element_ == ElementType::kBool) return IntegerAt(position) != 0 ? "true" : "false";
  if (element_ == ElementType::kU64) return Format("{}", ElementAs<uint64_t>(*this, position));
  if (!IsFloat(element_)) return Format("{}", IntegerAt(position));
  const double value = FloatAt(position);
  if (value != value) return "nan";  // Its sign means nothing, and differs between CPUs.
  return element_ == ElementType::kF64 ? Format("{}", value) : Format("{}", static_cast<float>(value));
}

Tensor Tensor::Reshaped(Shape shape) const {
  Tensor view(element_, std::move(shape));
  Expect(cache_ == nullptr, "a cache is reshaped");
  Expect(view.size_ == size_, "a reshape changes the number of elements");
  view.data_ = data_;
  view.file_ = file_;
  view.realigned_ = realigned_;
  return view;
}

Tensor Tensor::Clone() const {
  Tensor copy = Uninitialized(element_, shape_);
  CopyElements(*this, 0, copy, 0, size_);
  if (HoldsStrings(copy)) {
    // The handles stay the same, so their text must stay too.
    copy.data_ = {std::make_shared<std::pair<Tensor, Tensor>>(copy, *this), copy.mutable_data()};
  }
  return copy;
}

void Tensor::ReleasePages() const {
  if (file_ != nullptr) file_->Release(bytes());
}

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.element() != b.element() || a.shape() != b.shape()) return false;
  if (a.stored_data() == b.stored_data() || a.bytes() == b.bytes()) return true;
  if (!HoldsStrings(a)) return false;
  for (int64_t i = 0; i < a.size(); ++i) {
    if (StringAt(a, i) != StringAt(b, i)) return false;
  }
  return true;
}

void CopyElements(const Tensor& from, int64_t from_position, Tensor& to, int64_t to_position, int64_t count) {
  if (count == 0) return;
  const int width = ByteWidth(from.element());
  std::memcpy(to.mutable_data() + to_position * width, from.stored_data() + from_position * width,
              count * width);
}

std::string Describe(const Tensor& tensor) {
  return Format("{}{}", tensor.element(), ToString(tensor.shape()));
}

}  // namespace tensorsan
