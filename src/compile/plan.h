#pragma once

#include <memory>
#include <vector>

#include "compile/target.h"
#include "ir/graph.h"
#include "runtime/run_context.h"

namespace tensorsan {

// How a lowered graph runs. It is cut at each node whose shapes depend on data, and at control flow. Each
// stretch between the cuts keeps a schedule for each set of shapes that it has met lately.
class Plan {
 public:
  // `shape_derived` marks the arguments whose contents follow from the shapes of the model's inputs. The
  // graph and the target must outlive the plan.
  Plan(const Graph& graph, Target& target, const std::vector<bool>& shape_derived = {});
  ~Plan();

  // Many threads may call this at once, each with its own context.
  std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) const;

 private:
  class Piece;
  class Stretch;
  class Cut;

  // A run keeps each value that passes from piece to piece in a numbered register.
  struct Link {
    std::unique_ptr<Piece> piece;
    std::vector<size_t> reads;
    std::vector<size_t> writes;
    std::vector<size_t> releases;
  };

  void AssignRegisters(const Graph& graph);

  std::vector<Link> links_;
  std::vector<Tensor> initial_registers_;  // The first is absent, for omitted operands. Constants are set.
  std::vector<size_t> outputs_;
  bool lends_arguments_ = false;  // Only one stretch reads them, so it knows when they are free.
};

}  // namespace tensorsan
