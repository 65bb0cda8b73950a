#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tensorsan {

// Reads "512M", "1.5GiB" and the like. The units are powers of 1024, and one is required.
std::optional<int64_t> ParseByteCount(std::string_view text);

}  // namespace tensorsan
