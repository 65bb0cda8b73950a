#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace tensorsan::serve {

using Clock = std::chrono::steady_clock;

// docs/serve.md explains each.
struct ServeOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  // Zero takes a free one.

  int max_connections = 1000;
  int max_queue = 256;  // Of each model.
  int64_t max_body = int64_t{64} << 20;
  int64_t max_in_flight = int64_t{1} << 30;
  double timeout_seconds = 30;  // For each stage of a request: to arrive, to wait, to run and to leave.

  bool check = false;
  std::string repro_folder = "tensorsan-repros";
  int64_t repro_quota = int64_t{1} << 30;

  bool drain_on_signals = false;  // SIGTERM and SIGINT.

  Clock::duration timeout() const {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(timeout_seconds));
  }
};

}  // namespace tensorsan::serve
