#include "serve/tensor_data.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/limits.h"
#include "serve/interface.h"
#include "tensor/strings.h"

namespace tensorsan::serve {
namespace {

using Length = uint32_t;  // Before each string.

template <typename T>
bool TakeFloat(JsonReader& json, T& value) {
  const JsonReader before = json;
  double real = 0;
  if (!json.TakeNumber(real)) return false;
  double rounded = 0;
  if constexpr (std::is_floating_point_v<T>) {
    rounded = value = static_cast<T>(real);
  } else {
    value = T::From(real);
    rounded = value.ToDouble();
  }
  if (!std::isinf(rounded) || std::isinf(real)) return true;
  json = before;
  return false;
}

template <typename T>
bool TakeElement(JsonReader& json, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = json.TakeWord("true") || json.TakeWord("1");
    return value || json.TakeWord("false") || json.TakeWord("0");
  } else if constexpr (std::is_integral_v<T>) {
    return json.TakeInteger(value);
  } else {
    return TakeFloat(json, value);
  }
}

// Walks the arrays, and leaves each element to `read`.
class DataWalk {
 public:
  DataWalk(JsonReader& json, const Shape& shape, FunctionRef<void()> read)
      : json_(json), shape_(shape), read_(read) {}

  void Run() {
    const int64_t count = ElementCount(shape_);
    if (count == 0) return Empty(0);
    int depth = 0;
    for (JsonReader ahead = json_; depth <= kMaxRank && ahead.Take('[');) ++depth;
    if (depth == 0 && count == 1) return read_();

    // The outermost array stands for all axes that have none of their own.
    lengths_.assign(std::max(depth, 1), 1);
    lengths_[0] = count;
    for (size_t back = 1; back < lengths_.size() && back <= shape_.size(); ++back)
      lengths_[0] /= lengths_[lengths_.size() - back] = shape_[shape_.size() - back];
    Level(0);
  }

 private:
  void Level(size_t depth) {
    const int64_t length = lengths_[depth];
    if (!json_.Take('[')) json_.Expected(Format("an array of {}", Counted(length, "item")));
    for (int64_t i = 0; i < length; ++i) {
      if (i > 0 && !json_.Take(',')) Mismatch("','", length);
      depth + 1 == lengths_.size() ? read_() : Level(depth + 1);
    }
    if (!json_.Take(']')) Mismatch("']'", length);
  }

  void Empty(int depth) {
    if (depth > kMaxRank || json_.Peek() != '[') json_.Expected("no element, as the shape has a zero");
    json_.Array("the data", [&] { Empty(depth + 1); });
  }

  [[noreturn]] void Mismatch(std::string_view wanted, int64_t length) {
    json_.Expected(
        Format("{}, as the shape {} gives this array {}", wanted, ToString(shape_), Counted(length, "item")));
  }

  JsonReader& json_;
  const Shape& shape_;
  FunctionRef<void()> read_;
  Shape lengths_;
};

template <typename T>
Tensor ReadNumbers(JsonReader& json, const Shape& shape) {
  Tensor tensor = Tensor::Uninitialized(kElementTypeOf<T>, shape);
  T* next = tensor.mutable_values<T>().data();
  const auto read = [&] {
    if (!TakeElement(json, *next++))
      json.Expected(Format("a value that {} can hold", DatatypeOf(kElementTypeOf<T>)));
  };
  DataWalk(json, shape, read).Run();
  return tensor;
}

Tensor ReadStrings(JsonReader& json, const Shape& shape) {
  std::string all;
  all.reserve(json.left());  // No text grows when it is read, so the views stay valid.
  std::vector<std::string_view> texts;
  const auto read = [&] {
    const size_t start = all.size();
    all += json.String("an element of BYTES");
    texts.push_back(std::string_view(all).substr(start));
  };
  DataWalk(json, shape, read).Run();
  return MakeStrings(shape, texts);
}

Tensor ReadBinaryStrings(std::string_view bytes, const Shape& shape) {
  const int64_t count = ElementCount(shape);
  std::vector<std::string_view> texts;
  while (std::ssize(texts) < count) {
    Length length = 0;
    if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
    Require(bytes.size() >= sizeof length + length,
            "the binary data ends in string {} of {}; each needs 4 bytes of length, and then its text",
            texts.size() + 1, count);
    texts.push_back(bytes.substr(sizeof length, length));
    bytes.remove_prefix(sizeof length + length);
  }
  Require(bytes.empty(), "the binary data goes on for {} after the last string",
          Counted(bytes.size(), "byte"));
  return MakeStrings(shape, texts);
}

}  // namespace

Tensor ReadJsonData(JsonReader& json, ElementType element, const Shape& shape) {
  const int64_t count = ElementCount(shape);
  Require(count <= json.left() / 2, "the data is too short for the {} of the shape {}",
          Counted(count, "element"), ToString(shape));
  using enum ElementType;
  switch (element) {
    case kBool:
      return ReadNumbers<bool>(json, shape);
    case kU8:
      return ReadNumbers<uint8_t>(json, shape);
    case kU16:
      return ReadNumbers<uint16_t>(json, shape);
    case kU32:
      return ReadNumbers<uint32_t>(json, shape);
    case kU64:
      return ReadNumbers<uint64_t>(json, shape);
    case kI8:
      return ReadNumbers<int8_t>(json, shape);
    case kI16:
      return ReadNumbers<int16_t>(json, shape);
    case kI32:
      return ReadNumbers<int32_t>(json, shape);
    case kI64:
      return ReadNumbers<int64_t>(json, shape);
    case kF16:
      return ReadNumbers<Float16>(json, shape);
    case kBF16:
      return ReadNumbers<BFloat16>(json, shape);
    case kF32:
      return ReadNumbers<float>(json, shape);
    case kF64:
      return ReadNumbers<double>(json, shape);
    case kString:
      return ReadStrings(json, shape);
    default:
      Fail(ErrorKind::kUnsupported, "JSON cannot hold {}", element);
  }
}

Tensor ReadBinaryData(std::string_view bytes, ElementType element, const Shape& shape) {
  if (element == ElementType::kString) return ReadBinaryStrings(bytes, shape);
  const int64_t needed = CheckedMultiply(ElementCount(shape), ByteWidth(element));
  if (needed != std::ssize(bytes)) {
    Fail(ErrorKind::kInvalid, "binary_data_size is {}, but {} of the shape {} takes {}", bytes.size(),
         DatatypeOf(element), ToString(shape), Counted(needed, "byte"));
  }
  if (element == ElementType::kBool) {
    Require(std::ranges::all_of(bytes, [](char byte) { return byte == 0 || byte == 1; }),
            "each byte of BOOL data must be 0 or 1");
  }
  Tensor tensor = Tensor::Uninitialized(element, shape);
  std::ranges::copy(bytes, reinterpret_cast<char*>(tensor.mutable_data()));
  return tensor;
}

Tensor AsBinaryData(const Tensor& tensor) {
  if (!HoldsStrings(tensor)) return tensor;
  int64_t size = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) size += sizeof(Length) + StringAt(tensor, i).size();
  Tensor bytes = Tensor::Uninitialized(ElementType::kU8, {size});
  char* next = reinterpret_cast<char*>(bytes.mutable_data());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const std::string_view text = StringAt(tensor, i);
    Require(std::in_range<Length>(text.size()), "a string of 4 GiB or more has no binary form");
    const auto length = static_cast<Length>(text.size());
    std::memcpy(next, &length, sizeof length);
    next = std::copy(text.begin(), text.end(), next + sizeof length);
  }
  return bytes;
}

}  // namespace tensorsan::serve
