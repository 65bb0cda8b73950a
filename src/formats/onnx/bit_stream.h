#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tensor/tensor.h"

// In a file, elements of less than a byte follow one another without gaps, from the lowest bit of each byte.
namespace tensorsan::onnx {

inline bool IsPacked(ElementType element) { return BitWidth(element) < 8; }

// `bytes` must hold all the elements.
Tensor UnpackBits(std::span<const uint8_t> bytes, ElementType element, const Shape& shape);

std::string PackBits(const Tensor& tensor);

}  // namespace tensorsan::onnx
