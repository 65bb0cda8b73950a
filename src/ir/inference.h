#pragma once

#include <vector>

#include "ir/graph.h"

namespace tensorsan {

std::vector<TensorType> TypesOf(const Values& values);

// Sets the types of a node's results from those of its operands, through its regions. Operands that cannot
// fit leave the results unknown: exporters write branches that are impossible for some shapes and never
// taken.
void InferTypes(Node& node);

// Infers the node if it is stale.
void RefreshTypes(Node& node);

// Infers every node, in order, from the arguments' types.
void InferTypes(Graph& graph);

// Gives a region's captures the types of the operands that they receive, and infers its nodes.
void InferRegion(Node& node, size_t region);

// What the shape rule of a node without regions gives today. Throws what the rule throws.
std::vector<TensorType> ApplyShapeRule(const Node& node);

}  // namespace tensorsan
