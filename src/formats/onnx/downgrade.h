#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace tensorsan::onnx {

inline constexpr int64_t kOldestWrittenOpset = 11;

// A node's attributes and own operands, as an opset spells them.
struct Spelled {
  Attributes attributes;
  Values operands;
  bool needs_empty_operands = false;  // An omitted operand is written as an empty float tensor.
};

// Undoes what upgrade.cc does, where that takes no other node. `opset` must be one that ChooseOpset allows.
Spelled SpellIn(const Node& node, int64_t opset);

// An operator's name in a file. The casts of strings are both `Cast` there.
std::string_view WrittenName(const Op& op);

}  // namespace tensorsan::onnx
