#pragma once

#include <cstdint>

#include "tensor/tensor.h"

// How far a tensor is from what it should be. Two NaNs agree. So do a huge negative value, as attention masks
// hold, and what a converter clamps it to.
namespace tensorsan {

struct TensorDistance {
  // The largest difference, as a share of the largest expected value. For integers, the share of elements
  // that differ. Infinite if the sizes differ, or only one of two elements is finite.
  double error = 0;
  int64_t position = -1;        // Of the largest difference.
  double root_mean_square = 0;  // Of the differences of floats, over that of the expected values.
};

TensorDistance MeasureDistance(const Tensor& expected, const Tensor& actual);

double LargestMagnitude(const Tensor& tensor);  // Without masks and what is not finite.

// Looks at a few elements. If it says no, some difference is above `bound`.
bool MayBeWithin(const Tensor& expected, const Tensor& actual, double bound);

// Whether the two hold the same floats, to within `noise` of the largest, but not in the same order.
bool AreReordered(const Tensor& expected, const Tensor& actual, double noise);

int64_t CountDifferences(const Tensor& expected, const Tensor& actual, double bound);

// `expected` in the type and shape of `actual`, whose own mask values it keeps.
Tensor InPlaceOf(const Tensor& expected, const Tensor& actual);

// `base`, moved as far as `actual` is from `expected`. All have one size.
Tensor AddDifference(const Tensor& base, const Tensor& expected, const Tensor& actual);

// The error that rounding to a type may make in one node. Zero for integers.
double NoiseOf(ElementType type);

}  // namespace tensorsan
