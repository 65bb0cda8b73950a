#pragma once

#include <cstddef>
#include <vector>

#include "precision/half_flow.h"
#include "precision/half_measure.h"

namespace tensorsan {

// Constants near or beyond the end of the narrow type, with all the values that they may flow into at full
// size. That is read from the graph, since the samples may hold no masked element.
struct MaskWeb {
  std::vector<size_t> constants;  // The result of a ConstantOfShape counts as one.
  std::vector<size_t> carriers;

  // The magnitude that leaves room for every sum of masks and scores. Zero if the constants are no masks.
  float limit = 0;
};

std::vector<MaskWeb> FindMasks(const FloatFlow& flow, const Measurements& measured, ElementType narrow);

// A constant that only limits other values from far away, as the lowest float32 does in a Clip or a Max.
bool IsFarBound(const FloatFlow& flow, size_t constant);

// The stored elements of a constant, or the one that a ConstantOfShape repeats. Absent for other values.
Tensor StoredElements(const FloatFlow& flow, size_t value);

// Infinities stay. `changed` counts the elements that do not.
Tensor Clamped(const Tensor& tensor, float limit, int64_t& changed);

}  // namespace tensorsan
