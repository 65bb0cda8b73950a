#pragma once

#include <memory>
#include <random>

#include "ir/graph.h"

namespace tensorsan::testing {

// A healthy float32 graph over an image of dynamic batch, of the operators that have kernels or rewrites.
std::unique_ptr<Graph> RandomGraph(std::mt19937& random);

}  // namespace tensorsan::testing
