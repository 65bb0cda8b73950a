#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "devices/device_spec.h"
#include "passes/graphs.h"

namespace tensorsan::testing {

// One core, taken in turn from those that are allowed. Devices may share it.
inline DeviceSpec OneCore(size_t number, int64_t budget = int64_t{1} << 30) {
  const Cores allowed = Hardware::OfThisThread().allowed;
  return {{allowed[number % allowed.size()]}, 1, budget};
}

// The text for one-core devices with these budgets, in KiB.
inline std::string DevicesOf(const std::vector<int64_t>& budgets) {
  size_t number = 0;
  return Join(budgets, ",", [&](int64_t kib) { return Format("{}:{}K", OneCore(number++).cores[0], kib); });
}

inline std::string AmpleDevices(size_t count) { return DevicesOf(std::vector<int64_t>(count, 1 << 20)); }

inline bool AreIdentical(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) { return Identical(x, y); });
}

inline auto FailsWith(ErrorKind kind, const std::string& words) {
  using namespace ::testing;
  return Throws<Error>(AllOf(Property(&Error::kind, kind), Property(&Error::message, HasSubstr(words))));
}

}  // namespace tensorsan::testing
