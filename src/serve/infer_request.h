#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serve/interface.h"

namespace tensorsan::serve {

struct WantedOutput {
  const TensorPort* port;
  bool binary;
};

struct InferRequest {
  std::optional<std::string> id;
  std::vector<Tensor> inputs;  // One for each of the model's. Those that are given fit their ports.
  std::vector<WantedOutput> outputs;
  std::optional<std::chrono::microseconds> patience;  // How long it may wait for its run.
};

// `json_length` is the text of the header Inference-Header-Content-Length, if there is one.
InferRequest ReadInferRequest(std::string_view body, std::optional<std::string_view> json_length,
                              const Interface& interface);

}  // namespace tensorsan::serve
