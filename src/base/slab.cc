#include "base/slab.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <map>

#include "base/arithmetic.h"
#include "base/fork.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSlabBytes = 16 * kHugePage;

// A small model stays on ordinary pages, and does not pay for a huge one.
constexpr size_t kPlainBytes = size_t{1} << 20;

#if defined(__SANITIZE_ADDRESS__)
constexpr bool kSharesSlabs = false;  // AddressSanitizer sees an overrun only between blocks of its own.
#else
constexpr bool kSharesSlabs = true;
#endif

// Only the pages that are touched take memory. Null if the system refuses.
std::shared_ptr<std::byte> MapSlab(size_t bytes, size_t plain_bytes) {
  const size_t mapped = bytes + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  const auto plain_end = reinterpret_cast<uintptr_t>(base) + plain_bytes;
  std::byte* start = static_cast<std::byte*>(base) + (kHugePage - plain_end % kHugePage) % kHugePage;
  madvise(start + plain_bytes, bytes - plain_bytes, MADV_HUGEPAGE);
  return {start, [base, mapped](std::byte*) { munmap(base, mapped); }};
}

struct OpenSlab {
  std::weak_ptr<std::byte> latest;  // Its blocks keep a slab alive.
  size_t used = 0;
  size_t capacity = 0;
};

unsigned NumaNodeOfThisThread() {
  unsigned node = 0;
  return syscall(SYS_getcpu, nullptr, &node, nullptr) == 0 ? node : 0;
}

}  // namespace

std::shared_ptr<std::byte> AllocateLasting(size_t bytes) {
  static ForkSafeMutex mutex;
  // A huge page lies on the node that touches it first, so no two nodes share a slab. A run may outlast
  // `main`.
  static auto& slabs = *new std::map<unsigned, OpenSlab>;
  if (!kSharesSlabs) return AllocateBytes(bytes);
  RequireMemory(bytes);
  const size_t padded = RoundUp(std::max<size_t>(bytes, 1), kAlignment);
  const std::lock_guard lock(mutex);
  auto& [latest, used, capacity] = slabs[NumaNodeOfThisThread()];
  std::shared_ptr<std::byte> slab = latest.lock();
  if (slab == nullptr || padded > capacity - used) {
    const size_t wanted = RoundUp(padded, kSlabBytes);
    slab = MapSlab(wanted, slab == nullptr ? kPlainBytes : 0);
    if (slab == nullptr) return AllocateBytes(bytes);
    latest = slab;
    used = 0;
    capacity = wanted;
  }
  used += padded;
  return {slab, slab.get() + used - padded};
}

}  // namespace tensorsan
