#pragma once

#include <string_view>

#include "session/fuzz_random.h"
#include "session/input_ranges.h"

// Awkward values for one input, all within its range.
namespace tensorsan {

struct DrawnValues {
  Tensor tensor;
  std::string_view pattern;  // "left padding".
};

// The sample's values, repeated or cut off to fill a shape of the same rank.
Tensor Refitted(const Tensor& sample, const Shape& shape, const InputRange& range);

// `sample` has been refitted.
DrawnValues DrawValues(const Tensor& sample, const InputRange& range, FuzzRandom& random);

// Each element anywhere in the range.
Tensor RandomValues(const Tensor& sample, const InputRange& range, FuzzRandom& random);

// A copy that differs in a few elements, or in many.
Tensor Mutated(const Tensor& tensor, const InputRange& range, FuzzRandom& random);

// Zeroes what lies below float16's normal range. That such an input loses its digits says nothing of a model.
Tensor WithoutFloat16Subnormals(const Tensor& tensor, const InputRange& range);

bool CanVary(const InputRange& range);

}  // namespace tensorsan
