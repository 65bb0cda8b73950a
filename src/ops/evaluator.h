#pragma once

#include <vector>

#include "ir/graph.h"

// The reference evaluator: plain loops that follow each operator's definition.
namespace tensorsan {

// Runs the shape rule on types that are fully known, and checks that the results' are too.
std::vector<TensorType> InferStatic(const Op& op, Types operands, size_t result_count);

// Lets an operator go on past every fault.
FaultSink& IgnoringSink();

enum class FloatResults { kAsInferred, kFloat64 };

// Evaluates an operator that has no regions. With kFloat64, the float operands should be float64 too.
std::vector<Tensor> EvaluateOp(const Op& op, Tensors operands, size_t result_count,
                               FaultSink& faults = StoppingSink(),
                               FloatResults floats = FloatResults::kAsInferred);

// In these two, errors name the node that they come from.
std::vector<Tensor> EvaluateNode(const Node& node, const std::vector<Tensor>& operands);
std::vector<Tensor> EvaluateGraph(const Graph& graph, std::vector<Tensor> arguments);

}  // namespace tensorsan
