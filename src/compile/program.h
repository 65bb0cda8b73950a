#pragma once

#include <memory>
#include <vector>

#include "compile/plan.h"

namespace tensorsan {

// A graph after the passes, with its packed weights. It serves every input shape and many threads.
class Program {
 public:
  // The passes rely on the types of the graph's arguments: the caller must run it on nothing else.
  Program(std::unique_ptr<Graph> graph, kernels::Isa isa, Fidelity fidelity);

  const Graph& graph() const { return *graph_; }

  // The fault flags end up among the context's alarms, those of the work that was folded too.
  std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) const;

 private:
  std::unique_ptr<Graph> graph_;
  int folded_fault_flags_;
  Target target_;
  Plan plan_;
};

}  // namespace tensorsan
