#pragma once

#include <functional>
#include <vector>

#include "compile/exact_plan.h"
#include "ir/model.h"

namespace tensorsan {

// Sees each live node of an imported graph after it has run: constants and nodes with regions too, and a node
// in a loop once for each trip. `depth` counts the regions round it. It may keep the tensors, and may replace
// a result by another of its type and shape.
using Observer = std::function<void(const Node& node, int depth, const std::vector<Tensor>& operands,
                                    std::vector<Tensor>& results)>;

// Runs the model node by node, in its declared types, and throws at a fault that stops a run.
std::vector<Tensor> Observe(const Model& model, std::vector<Tensor> inputs, const Observer& observer,
                            ExactPlan& plan, RunContext& context);

// An absent input takes its default.
std::vector<Tensor> WithDefaults(const Model& model, std::vector<Tensor> inputs);

}  // namespace tensorsan
