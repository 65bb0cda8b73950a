#pragma once

#include <string_view>

#include "serve/json_reader.h"
#include "tensor/tensor.h"

// The elements of a tensor, in the protocol's forms. No reader allocates more than its text could fill.
namespace tensorsan::serve {

// A flat array, or nested ones that follow the shape's last axes.
Tensor ReadJsonData(JsonReader& json, ElementType element, const Shape& shape);

Tensor ReadBinaryData(std::string_view bytes, ElementType element, const Shape& shape);

// A tensor whose bytes are the binary form: the same one, unless it holds strings.
Tensor AsBinaryData(const Tensor& tensor);

}  // namespace tensorsan::serve
