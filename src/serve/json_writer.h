#pragma once

#include <string>
#include <string_view>

#include "tensor/tensor.h"

namespace tensorsan::serve {

// In quotes. A byte of broken UTF-8 becomes U+FFFD.
std::string JsonString(std::string_view text);

// Appends the elements as one flat array. Each number reads back exactly, and those that are not finite are
// NaN, Infinity and -Infinity. Throws if a string is not UTF-8.
void AppendJsonElements(const Tensor& tensor, std::string& json);

}  // namespace tensorsan::serve
