#pragma once

#include <vector>

#include "sanitize/execution.h"
#include "sanitize/mask.h"

// A shadow is what a value would be if its type had the same precision but no end. It is absent where it is
// the value itself. That of a float is float64, that of an integer int64, and that of a quantiser's codes
// float64.
namespace tensorsan {

struct Shadows {
  std::vector<Tensor> results;
  bool change_shape =
      false;  // The node would give other shapes, or not run at all. There are no shadows then.
};

// The shadows of the node's results, given those of its operands.
Shadows CastShadows(const Execution& run, const std::vector<Tensor>& shadows);

// `wide` as a shadow of `value`. It keeps only what differs by more than the relative `noise`, so that a
// shadow ends where the graph absorbs the fault.
Tensor Settle(const Tensor& wide, const Tensor& value, double noise = 1e-5);

// The elements in which a value differs from its shadow.
Mask Changed(const Tensor& value, const Tensor& shadow);

// The elements for which a shadow has a finite value that `type` can hold.
Mask InRange(const Tensor& shadow, ElementType type);

// The largest difference between finite elements, as a share of the largest magnitude. Infinite if the shapes
// differ, or if `value` is discrete and differs at all.
double Distance(const Tensor& value, const Tensor& other);

}  // namespace tensorsan
