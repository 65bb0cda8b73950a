#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"

namespace tensorsan {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

size_t PhysicalMemory() {
  static const size_t bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return bytes;
}

[[noreturn]] void RefuseBytes(size_t bytes) {
  throw Error(ErrorKind::kLimit,
              Format("cannot allocate {} of memory", FormatBytes(static_cast<double>(bytes))),
              "use smaller inputs, or check the sizes that the model computes");
}

}  // namespace

void RequireMemory(size_t bytes) {
  if (bytes > PhysicalMemory()) RefuseBytes(bytes);
}

std::shared_ptr<std::byte> AllocateBytes(size_t bytes) {
  // The kernel would grant more than it has, and kill the process when the pages are touched.
  RequireMemory(bytes);
  const bool huge = bytes >= kHugePageBytes;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? kHugePageBytes : kAlignment, std::max<size_t>(bytes, 1)) != 0)
    RefuseBytes(bytes);
  if (huge) madvise(block, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block), [](std::byte* owned) { std::free(owned); }};
}

}  // namespace tensorsan
