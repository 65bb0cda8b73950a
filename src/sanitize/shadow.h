#pragma once

#include <vector>

#include "sanitize/execution.h"

// A shadow is what a value would be if floats had their usual precision but no largest value. It is float64
// for a float, and absent where it is the value itself.
namespace tensorsan {

// The shadows of the node's results, given those of its operands.
std::vector<Tensor> CastShadows(const Execution& run, const std::vector<Tensor>& shadows);

// How far a value is from its shadow, as a share of the largest magnitude in either. Infinite if a discrete
// value differs at all.
double DistanceFromShadow(const Tensor& value, const Tensor& shadow);

}  // namespace tensorsan
