#pragma once

#include "ir/graph.h"

namespace tensorsan {

// The values may be any of the graph's: arguments, constants or results.
struct GradientRequest {
  Values of;
  Values with_respect_to;
  Values seeds;          // The cotangent of the same-numbered `of`, with its shape. Null or absent for ones.
  bool lenient = false;  // A node that cannot be differentiated passes no gradient, and is no error.
};

// Appends the backward nodes to `graph`, and returns a gradient for each of `with_respect_to`: zeros if it is
// independent. The graph's types must have been inferred. Its values stay valid, and its outputs unchanged.
// Nodes with an id from the earlier node_id_limit() on are backward nodes, or record what a region's backward
// pass needs. Each has the origins of the node that it differentiates.
Values Differentiate(Graph& graph, const GradientRequest& request);

}  // namespace tensorsan
