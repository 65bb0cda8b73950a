#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "report/palette.h"

namespace tensorsan {

struct ProcessLimits {
  std::optional<double> seconds;
  std::optional<int64_t> bytes;  // Resident, and not backed by a file.
};

// A thread that ends the process at a limit, wherever the command then is, and removes its drafts.
class Watchdog {
 public:
  // With `has_drafts`, it also removes them when a signal is about to end the process.
  Watchdog(const ProcessLimits& limits, bool has_drafts, std::string model, const Palette& palette);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  void Watch();
  [[noreturn]] void Stop(std::string_view cause, std::string help) const;

  ProcessLimits limits_;
  std::string model_;
  Palette palette_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  std::condition_variable finished_;
  bool is_finished_ = false;
  std::thread thread_;
};

}  // namespace tensorsan
