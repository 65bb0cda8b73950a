#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "serve/model_config.h"

namespace tensorsan::serve {

// One version of a model, on disk.
struct ModelSource {
  std::string name;
  int64_t version = 1;
  std::string path;
  ModelConfig config;
  std::optional<Error> failure;  // Why it cannot be served.
};

// The models in a folder, laid out as docs/serve.md says, by name and then by version. Throws if it has none.
std::vector<ModelSource> FindModels(const std::string& path);

}  // namespace tensorsan::serve
