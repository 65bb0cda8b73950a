#pragma once

#include <vector>

#include "session/convert.h"

// Some exporters list every weight as an input with a default. Such a weight can be rounded only as a
// constant.
namespace tensorsan {

// For each input, whether to make it a constant: none, unless a default is the weights of a product or a
// table, and then all the defaults that no sample overrides.
std::vector<bool> InputsToFix(const Model& model, const SampleSource& samples);

Model WithoutInputs(const Model& model, const std::vector<bool>& fixed);
SampleSource WithoutInputs(const SampleSource& samples, const std::vector<bool>& fixed);

}  // namespace tensorsan
