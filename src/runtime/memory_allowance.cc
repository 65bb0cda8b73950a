#include "runtime/memory_allowance.h"

#include <utility>

#include "base/error.h"

namespace tensorsan {
namespace {

thread_local const MemoryAllowance* innermost = nullptr;

}  // namespace

MemoryAllowance::MemoryAllowance(std::string_view owner, int64_t bytes)
    : outer_(std::exchange(innermost, this)), owner_(owner), bytes_(bytes) {}

MemoryAllowance::~MemoryAllowance() { innermost = outer_; }

const MemoryAllowance* MemoryAllowance::OfThisThread() { return innermost; }

void MemoryAllowance::Admit(size_t bytes) const {
  if (std::cmp_less_equal(bytes, bytes_)) return;
  throw Error(ErrorKind::kLimit,
              Format("{} needs {} for these inputs, but its budget has {} left beside the weights", owner_,
                     FormatBytes(static_cast<double>(bytes)), FormatBytes(static_cast<double>(bytes_))),
              "use smaller inputs, or give the device a larger budget");
}

}  // namespace tensorsan
