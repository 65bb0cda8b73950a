#pragma once

#include <tensorsan/tensorsan.h>

#include <memory>
#include <string>
#include <vector>

#include "session/session.h"

struct tensorsan_port {
  std::string name;
  tensorsan_type type = TENSORSAN_UNKNOWN;
  bool is_optional = false;
  bool has_shape = false;
  std::vector<int64_t> shape;
  std::vector<std::string> size_names;
};

struct tensorsan_session {
  std::shared_ptr<const tensorsan::Session> session;  // Runs share it.
  std::vector<tensorsan_port> inputs;
  std::vector<tensorsan_port> outputs;
};
