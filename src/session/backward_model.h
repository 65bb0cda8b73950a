#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/fork.h"
#include "compile/exact_plan.h"
#include "ir/model.h"
#include "sanitize/checker.h"

namespace tensorsan {

// Which gradients are asked for, by positions among a model's ports.
struct BackwardRequest {
  std::vector<size_t> outputs;
  std::vector<size_t> inputs;  // Past the last input, the positions go on through the outputs.
  bool weights = false;        // Also those of the weights that look trained, after the inputs'.

  auto operator<=>(const BackwardRequest&) const = default;
};

// The stored float tensors that training would change, as far as the graph tells.
Values TrainedWeights(const Graph& graph);

// A finding holds a copy of its origin, and a file may give two nodes one name.
bool IsCopyOf(const Origin& a, const Origin& b);

// A model's forward and backward nodes in one graph. Its inputs are the model's, and then a seed for each
// requested output. Its outputs are the gradients, each under the name of its input or weight.
class BackwardModel {
 public:
  // The model in 16 bits. Each gradient is rounded, but not the steps inside the rule that gives it.
  struct Narrow {
    Narrow(Model simulated, kernels::Isa isa) : model(std::move(simulated)), plan(isa) {}

    Model model;
    ExactPlan plan;
  };

  BackwardModel(const Model& forward, const BackwardRequest& request, kernels::Isa isa, bool reference);

  Checker& checker() { return checker_; }
  Narrow& Narrowed(bool clamp);

  std::vector<Tensor> Arguments(std::vector<Tensor> inputs, const std::vector<Tensor>& seeds) const;

  // A backward node has an origin of its own, so that its faults are told apart. These give that of its
  // forward node, and null for any other origin. The second is for the copy in a finding.
  OriginPtr ForwardOf(const Node& node) const;
  OriginPtr ForwardOf(const Origin& origin) const;

 private:
  Model Build(const Model& forward, const BackwardRequest& request);
  OriginPtr BackwardOf(const OriginPtr& origin);
  void Relabel(Node& node);
  void UnroundInsideRules(Graph& graph) const;

  std::unordered_map<const Origin*, OriginPtr> backward_origins_;
  std::unordered_map<const Origin*, OriginPtr> forward_origins_;
  std::vector<OriginPtr> seed_origins_;
  const Model model_;
  const kernels::Isa isa_;
  Checker checker_;
  ForkSafeMutex mutex_;
  std::map<bool, std::unique_ptr<Narrow>> narrowed_;
};

// Differentiates and compiles a model once for each request. Many threads may use it at once.
class BackwardModels {
 public:
  // The model must outlive it.
  BackwardModels(const Model& model, kernels::Isa isa, bool reference)
      : model_(model), isa_(isa), reference_(reference) {}

  BackwardModel& For(const BackwardRequest& request);

 private:
  const Model& model_;
  const kernels::Isa isa_;
  const bool reference_;
  ForkSafeMutex mutex_;
  std::map<BackwardRequest, std::unique_ptr<BackwardModel>> made_;
};

}  // namespace tensorsan
