#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "base/function_ref.h"

namespace tensorsan {

// Whole pages between two wide zones that fault at any touch.
class GuardedPages {
 public:
  GuardedPages() = default;
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;
  ~GuardedPages() { Unmap(); }

  // All the pages, which hold at least `bytes`. Their contents are lost when they grow.
  std::span<std::byte> Reserve(size_t bytes);

  // Whether the address is in the pages or their guards.
  bool Surrounds(const void* address) const;

 private:
  void Unmap();

  std::span<std::byte> mapping_;
  std::span<std::byte> pages_;
};

// If `work` meets a segmentation fault on this thread, abandons it without running its destructors, and
// returns the address. The first call installs a handler, which passes any other fault on to the earlier one.
std::optional<const void*> CatchMemoryFault(FunctionRef<void()> work);

}  // namespace tensorsan
