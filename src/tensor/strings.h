#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "tensor/tensor.h"

// An element of a string tensor is an 8-byte handle to immutable text, and zero is the empty string.
// Operators that only move elements therefore need not know about strings.
//
// A tensor from MakeStrings or OwningStrings keeps its text alive, and so do its copies, clones and reshapes.
// An operator's result borrows its text. In a run, every handle comes from an input or from a constant of the
// imported graph, which is why no pass folds strings. Whatever outlives those must go through OwningStrings,
// as a session's outputs do. An operator that makes new text must have its result held until the run ends.
namespace tensorsan {

inline bool HoldsStrings(const Tensor& tensor) { return tensor.element() == ElementType::kString; }

// Copies the texts, one for each element. They are bytes: any encoding will do, and so will zeros.
Tensor MakeStrings(Shape shape, std::span<const std::string_view> texts);

// Never null, and followed by a zero byte.
std::string_view StringAt(const Tensor& tensor, int64_t position);

// A copy of a string tensor with text of its own. Any other tensor is returned as it is.
Tensor OwningStrings(Tensor tensor);

}  // namespace tensorsan
