#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

using Cores = std::vector<int>;  // In rising order, as the system numbers them.

struct DeviceSpec {
  Cores cores;
  int threads = 1;
  int64_t budget = 0;  // In bytes.
};

// What devices are made of.
struct Hardware {
  Cores allowed;                     // By the affinity mask.
  std::filesystem::path root = "/";  // Holds `proc` and `sys`.

  static Hardware OfThisThread();
};

// Reads "numa", "numa:8G" or a list such as "0-3+8-11:2G,4-7": see docs/devices.md.
std::vector<DeviceSpec> ParseDevices(std::string_view text, const Hardware& hardware);

// "0-3+8".
std::string Describe(const Cores& cores);

}  // namespace tensorsan
