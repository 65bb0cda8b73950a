#pragma once

#include "ir/graph.h"

// The fault flags tell when a NaN is born. These scans find one that was there all along.
namespace tensorsan {

bool HoldsNan(const Tensor& tensor);
bool HoldsNonFinite(const Tensor& tensor);

// In a weight or an attribute, in regions too.
bool HoldsNan(const Graph& graph);

}  // namespace tensorsan
