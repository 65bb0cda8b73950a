#pragma once

#include <string_view>
#include <vector>

#include "ir/op.h"

namespace tensorsan {

struct OpDefinition {
  const OpInfo* info = nullptr;
  Op (*make)(const Attributes&) = nullptr;  // Throws if an attribute is missing, unknown or invalid.
  bool standard = true;                     // Whether ONNX has it. Only our own passes make the others.
};

// Each family of operators adds its own to this list.
class OpList {
 public:
  template <typename... T>
  void Add() {
    (definitions.push_back({&T::kInfo, Op::FromAttributes<T>}), ...);
  }

  std::vector<OpDefinition> definitions;
};

// Sorted by name.
const std::vector<OpDefinition>& AllOps();

// Null if there is no such operator.
const OpDefinition* FindOp(std::string_view name);

// Throws a kUnsupported error if there is no such operator.
Op MakeOp(std::string_view name, const Attributes& attributes = {});

}  // namespace tensorsan
