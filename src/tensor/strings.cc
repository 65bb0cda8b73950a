#include "tensor/strings.h"

#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

// It points at the text's first byte. The length lies just before, and may be misaligned.
using Handle = const char*;
using Length = int64_t;
static_assert(sizeof(Handle) == 8);

int64_t StoredSize(std::string_view text) { return text.empty() ? 0 : sizeof(Length) + text.size() + 1; }

Handle Store(std::string_view text, char*& next) {
  const Length length = std::ssize(text);
  std::memcpy(next, &length, sizeof length);
  char* const first = next + sizeof length;
  std::memcpy(first, text.data(), length);
  first[length] = '\0';
  next = first + length + 1;
  return first;
}

}  // namespace

Tensor MakeStrings(Shape shape, std::span<const std::string_view> texts) {
  Expect(ElementCount(shape) == std::ssize(texts), "a tensor's strings do not fill its shape");

  // A long text that Expand or Gather repeats is stored once.
  constexpr size_t kLong = 256;
  std::map<std::pair<const char*, size_t>, Handle> long_texts;
  const int64_t handle_bytes = std::ssize(texts) * sizeof(Handle);
  int64_t bytes = handle_bytes;
  for (const std::string_view text : texts) {
    if (text.size() < kLong || long_texts.try_emplace({text.data(), text.size()}).second) {
      bytes = CheckedAdd(bytes, StoredSize(text));
    }
  }

  std::shared_ptr<std::byte> block = AllocateBytes(bytes);
  auto* const handles = reinterpret_cast<Handle*>(block.get());
  char* next = reinterpret_cast<char*>(block.get()) + handle_bytes;
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string_view text = texts[i];
    if (text.size() < kLong) {
      handles[i] = text.empty() ? nullptr : Store(text, next);
      continue;
    }
    Handle& shared = long_texts[{text.data(), text.size()}];
    if (shared == nullptr) shared = Store(text, next);
    handles[i] = shared;
  }
  return Tensor::Adopt(ElementType::kString, std::move(shape), std::move(block));
}

std::string_view StringAt(const Tensor& tensor, int64_t position) {
  Expect(HoldsStrings(tensor), "a tensor is read as the wrong type");
  Expect(position >= 0 && position < tensor.size(), "an element past the end of a tensor is read");
  const Handle handle = reinterpret_cast<const Handle*>(tensor.data())[position];
  if (handle == nullptr) return "";
  Length length = 0;
  std::memcpy(&length, handle - sizeof length, sizeof length);
  return {handle, static_cast<size_t>(length)};
}

Tensor OwningStrings(Tensor tensor) {
  if (!HoldsStrings(tensor)) return tensor;
  std::vector<std::string_view> texts(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) texts[i] = StringAt(tensor, i);
  return MakeStrings(tensor.shape(), texts);
}

}  // namespace tensorsan
