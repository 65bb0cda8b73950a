#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace tensorsan {

struct JsonArray {
  std::optional<std::string> name;
  Tensor tensor;
};

// Reads a number or nested lists, which have no name, or an object whose members are such.
std::vector<JsonArray> ParseJsonArrays(std::string_view text);

}  // namespace tensorsan
