#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "tensor/tensor.h"

// Numbers from text, which declares no element type.
namespace tensorsan {

using Number = std::variant<int64_t, uint64_t, double>;

// Takes a decimal number with a point, nan, inf, infinity, true or false, in any case.
std::optional<Number> ParseNumber(std::string_view text);

// The element type is int64 or uint64 if that holds every number, since float64 would round large ones.
Tensor TensorOfNumbers(Shape shape, const std::vector<Number>& numbers);

}  // namespace tensorsan
