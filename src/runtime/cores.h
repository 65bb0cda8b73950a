#pragma once

#include <filesystem>
#include <optional>

namespace tensorsan {

// The cores that this process may run on, but no more than its control group's quota pays for.
int AvailableCores();

// The tightest CPU quota of the process's control group and those above it, rounded up to whole cores. `root`
// holds `proc` and `sys`.
std::optional<int> CoreQuota(const std::filesystem::path& root);

}  // namespace tensorsan
