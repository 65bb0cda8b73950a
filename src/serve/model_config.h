#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace tensorsan::serve {

// What we use of Triton's config.pbtxt.
struct ModelConfig {
  std::string name;
  std::optional<int64_t> max_batch_size;
  bool dynamic_batching = false;
  std::chrono::microseconds max_queue_delay{0};
  int64_t max_queue_size = 0;  // Zero leaves it to the server.
  int64_t instances = 1;

  int64_t latest_versions = 1;
  std::set<int64_t> versions;  // If there are any, these and not the latest.

  std::string model_file;
  std::string signature;
  std::set<std::string> ignored;  // Fields that may mean something to Triton.
};

// Takes a file's bytes. Errors give the line.
ModelConfig ParseModelConfig(std::string_view bytes);

}  // namespace tensorsan::serve
