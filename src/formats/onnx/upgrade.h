#pragma once

#include <cstdint>
#include <string_view>

#include "ir/builder.h"

namespace tensorsan::onnx {

inline constexpr int64_t kOldestOpset = 7;
inline constexpr int64_t kNewestOpset = 29;

// A node without subgraphs, as its opset defines it.
struct Draft {
  std::string_view op;
  Attributes attributes;
  Values operands;
  size_t result_count = 1;
};

// The operator that took the place of a deprecated one. Any other keeps its name.
std::string_view NewestName(std::string_view op);

// Makes nodes of the newest opset that mean what the draft means in `opset`, and returns its results.
Values BuildUpgraded(Builder& builder, Draft draft, int64_t opset);

}  // namespace tensorsan::onnx
