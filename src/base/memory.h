#pragma once

#include <cstddef>
#include <memory>

namespace tensorsan {

inline constexpr size_t kAlignment = 64;

// Throws a kLimit error if the machine has less memory than this.
void RequireMemory(size_t bytes);

// Uninitialised memory, aligned to kAlignment and never null. Large blocks ask for huge pages.
// Throws a kLimit error if the machine cannot hold it.
std::shared_ptr<std::byte> AllocateBytes(size_t bytes);

}  // namespace tensorsan
