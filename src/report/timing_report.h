#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

inline constexpr int kWarmUpRuns = 3;

// What `bench` measured.
struct Timing {
  // Runs in a row on the same inputs.
  struct Series {
    std::string sample;  // Its path, if it is one of a folder.
    double first_ms = 0;
    std::vector<double> times_ms;  // Of later runs; at least one.
  };

  int threads = 0;
  std::string_view instruction_set;
  bool checked = false;
  double load_ms = 0;
  std::vector<Series> series;  // At least one.
  int64_t diagnosed_runs = 0;
  int64_t peak_memory_bytes = 0;
  double peak_flops = 0;  // Zero unless it was measured.
};

std::string TimingAsText(const Timing& timing);
std::string TimingAsJson(const Timing& timing);

}  // namespace tensorsan
