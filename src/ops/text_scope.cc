#include "ops/text_scope.h"

#include <utility>

#include "base/fork.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

thread_local TextScope* innermost = nullptr;

}  // namespace

TextScope::TextScope() : outer_(std::exchange(innermost, this)) {}
TextScope::~TextScope() { innermost = outer_; }

void TextWriter::Write(const std::vector<std::string>& texts, Tensor& result) const {
  Tensor owner = MakeStrings(result.shape(), std::vector<std::string_view>(texts.begin(), texts.end()));
  CopyElements(owner, 0, result, 0, result.size());
  if (innermost != nullptr) return innermost->held_.push_back(std::move(owner));
  static ForkSafeMutex mutex;
  const std::lock_guard lock(mutex);
  held_->push_back(std::move(owner));
}

}  // namespace tensorsan
