#pragma once

#include <cstdint>

namespace tensorsan {

inline constexpr int kMaxRank = 32;
inline constexpr int kMaxNesting = 64;  // Of subgraphs, and of calls to local functions.
inline constexpr int64_t kMaxNodes = 1'000'000;

// Folding a constant may not make it larger than its operands by more than this.
inline constexpr int64_t kMaxFoldedGrowthBytes = int64_t{16} << 20;

}  // namespace tensorsan
