#pragma once

#include <optional>
#include <vector>

#include "sanitize/tracer.h"

// What is particular to quantisers and to products of codes.
namespace tensorsan {

// Opens a saturation fault if the node is a quantiser that clips or collapses its tensor. Returns whether it
// is a quantiser.
bool OpenSaturation(const Trial& trial, const Execution& run, Traced& result);

// The sums of an integer product with no bounds, on these operands, whose codes may be any numbers. Absent
// for another node.
Tensor UnboundedSums(const Execution& run, const std::vector<Tensor>& operands);

// The shadows of the node's results, if it has a rule here.
std::optional<std::vector<Tensor>> QuantizedShadows(const Execution& run, const std::vector<Tensor>& shadows);

}  // namespace tensorsan
