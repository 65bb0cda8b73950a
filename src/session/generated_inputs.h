#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "session/input_sizes.h"

namespace tensorsan {

// One tensor for each input, the same on every call and machine, and absent where the input has a default.
// The values are tame, so that a healthy model raises no alarm: floats lie between 0 and 1, an index stays
// inside the table that it feeds, and other integers are ones, as a mask that hides nothing is.
std::vector<Tensor> GenerateInputs(const Model& model, const SizeSettings& settings = {});

// How many values from zero up an integer input may take without leaving a table that it indexes. It is 1 if
// the graph does not tell, and nothing if the input is not an index.
std::optional<int64_t> IndexLimit(const Value& input);

}  // namespace tensorsan
