#include "capi/tensors.h"

#include <memory>
#include <string_view>
#include <vector>

#include "base/limits.h"
#include "capi/border.h"
#include "formats/stored_tensor.h"
#include "tensor/cache.h"
#include "tensor/strings.h"

namespace tensorsan::capi {
namespace {

ElementType ElementOf(tensorsan_type type) {
  const std::optional<ElementType> element = ElementTypeNumbered(type);
  if (element) return *element;
  throw Error(ErrorKind::kInvalid, Format("{} is not an element type", type),
              "use one of the constants such as TENSORSAN_FLOAT32");
}

Shape ShapeOf(ElementType element, const int64_t* sizes, size_t rank) {
  if (rank > kMaxRank) Fail(ErrorKind::kLimit, "a tensor has rank {}, and the limit is {}", rank, kMaxRank);
  if (rank > 0) NotNull(sizes, "shape");
  Shape shape(sizes, sizes + rank);
  try {
    StoredByteSize(element, shape);
  } catch (const Error& error) {
    throw error.Within("cannot make the tensor", "give the real size of each axis");
  }
  return shape;
}

// Calls the deallocator when it dies, unless it has passed that duty on.
struct Deallocation {
  Deallocation(tensorsan_deallocator function, void* memory, void* argument)
      : deallocator(function), data(memory), context(argument) {}
  Deallocation(Deallocation&& other) noexcept
      : deallocator(std::exchange(other.deallocator, nullptr)), data(other.data), context(other.context) {}
  ~Deallocation() {
    if (deallocator != nullptr) deallocator(data, context);
  }

  tensorsan_deallocator deallocator;
  void* data;
  void* context;
};

Tensor Wrapped(ElementType element, const Shape& shape, size_t byte_size, Deallocation& memory) {
  if (element == ElementType::kString) {
    throw Error(ErrorKind::kInvalid, "strings cannot be wrapped", "use tensorsan_tensor_create_strings");
  }
  Tensor borrowed = Tensor::Borrow(element, shape, memory.data);
  if (borrowed.byte_size() != byte_size) {
    throw Error(ErrorKind::kInvalid,
                Format("{} needs {} bytes, and the memory has {}", Describe(borrowed), borrowed.byte_size(),
                       byte_size),
                "check the element type and the shape, and count bytes, not elements");
  }
  if (byte_size == 0) return Tensor::Zeros(element, shape);
  if (reinterpret_cast<uintptr_t>(NotNull(memory.data, "data")) % ByteWidth(element) != 0) {
    throw Error(ErrorKind::kInvalid,
                Format("the memory is not aligned to the {} bytes of a {}", ByteWidth(element), element),
                "align it, or copy it into a tensor from tensorsan_tensor_create");
  }
  if (memory.deallocator == nullptr) return borrowed;
  const auto owner = std::make_shared<Deallocation>(std::move(memory));
  return Tensor::Adopt(element, shape, {owner, static_cast<std::byte*>(owner->data)});
}

bool HoldsNumbers(const tensorsan_tensor* tensor) {
  return tensor != nullptr && !HoldsStrings(tensor->tensor);
}

}  // namespace
}  // namespace tensorsan::capi

using namespace tensorsan;
using namespace tensorsan::capi;

const char* tensorsan_type_name(tensorsan_type type) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
  return LongName(ElementTypeNumbered(type).value_or(ElementType::kUnknown)).data();
}

tensorsan_status* tensorsan_tensor_create(tensorsan_type type, const int64_t* shape, size_t rank,
                                          tensorsan_tensor** out) {
  return Create(out, [&] {
    const ElementType element = ElementOf(type);
    return std::make_unique<tensorsan_tensor>(Tensor::Zeros(element, ShapeOf(element, shape, rank)));
  });
}

tensorsan_status* tensorsan_tensor_create_strings(const int64_t* shape, size_t rank,
                                                  const char* const* strings, const size_t* lengths,
                                                  size_t count, tensorsan_tensor** out) {
  return Create(out, [&] {
    const Shape sizes = ShapeOf(ElementType::kString, shape, rank);
    if (count != static_cast<size_t>(ElementCount(sizes))) {
      throw Error(ErrorKind::kInvalid,
                  Format("the shape {} needs {}, not {}", ToString(sizes),
                         Counted(ElementCount(sizes), "string"), count),
                  "give one string for each element");
    }
    std::vector<std::string_view> texts(count);
    for (size_t i = 0; i < count; ++i) {
      if (lengths != nullptr && lengths[i] == 0) continue;
      const char* text = NotNull(NotNull(strings, "strings")[i], "strings[i]");
      texts[i] = lengths != nullptr ? std::string_view(text, lengths[i]) : std::string_view(text);
    }
    return std::make_unique<tensorsan_tensor>(MakeStrings(sizes, texts));
  });
}

tensorsan_status* tensorsan_tensor_wrap(tensorsan_type type, const int64_t* shape, size_t rank, void* data,
                                        size_t byte_size, tensorsan_deallocator deallocator, void* context,
                                        tensorsan_tensor** out) {
  Deallocation memory(deallocator, data, context);
  return Create(out, [&] {
    const ElementType element = ElementOf(type);
    return std::make_unique<tensorsan_tensor>(
        Wrapped(element, ShapeOf(element, shape, rank), byte_size, memory));
  });
}

void tensorsan_tensor_free(tensorsan_tensor* tensor) { delete tensor; }

tensorsan_type tensorsan_tensor_type(const tensorsan_tensor* tensor) {
  return tensor != nullptr ? static_cast<tensorsan_type>(tensor->tensor.element()) : TENSORSAN_UNKNOWN;
}

size_t tensorsan_tensor_rank(const tensorsan_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.rank() : 0;
}

const int64_t* tensorsan_tensor_shape(const tensorsan_tensor* tensor) {
  return tensor != nullptr ? tensor->shape.data() : nullptr;
}

size_t tensorsan_tensor_size(const tensorsan_tensor* tensor) {
  return tensor != nullptr ? tensor->tensor.size() : 0;
}

size_t tensorsan_tensor_byte_size(const tensorsan_tensor* tensor) {
  return HoldsNumbers(tensor) ? tensor->tensor.byte_size() : 0;
}

const void* tensorsan_tensor_data(const tensorsan_tensor* tensor) {
  if (!HoldsNumbers(tensor)) return nullptr;
  if (tensor->tensor.cache() == nullptr && !tensor->tensor.is_mapped()) return tensor->tensor.data();
  return NullOnFailure([&] {
    const std::lock_guard lock(tensor->mutex);
    if (!tensor->dense) tensor->dense = Dense(tensor->tensor);
    return tensor->dense.data();
  });
}

void* tensorsan_tensor_mutable_data(tensorsan_tensor* tensor) {
  if (!HoldsNumbers(tensor)) return nullptr;
  tensor->key = Tape::NewKey();  // A tape would not see the change.
  Tensor& held = tensor->tensor;
  if (held.is_sole_owner()) return held.mutable_data();
  return NullOnFailure([&] {
    held = held.cache() != nullptr ? Dense(held) : held.Clone();
    tensor->dense = {};
    return held.mutable_data();
  });
}

const char* tensorsan_tensor_string(const tensorsan_tensor* tensor, size_t position, size_t* length) {
  const bool exists =
      tensor != nullptr && HoldsStrings(tensor->tensor) && position < tensorsan_tensor_size(tensor);
  const std::string_view text = exists ? StringAt(tensor->tensor, position) : std::string_view();
  if (length != nullptr) *length = text.size();
  return text.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): a zero byte follows.
}
