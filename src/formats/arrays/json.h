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

  // If every element is a string. "1" and "nan" may be meant as numbers or as text: only the input's type
  // tells.
  Tensor strings;
  std::optional<Error> why_no_numbers;  // Then `tensor` is absent.
};

// Reads a number or nested lists, which have no name, or an object whose members are such.
std::vector<JsonArray> ParseJsonArrays(std::string_view text);

}  // namespace tensorsan
