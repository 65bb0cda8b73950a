#pragma once

#include "ir/graph.h"

namespace tensorsan {

// Makes nodes at one place in a graph, gives each the same origins, and infers their types.
class Builder {
 public:
  // Inserts before `anchor`, or at the end if that is null.
  Builder(Graph& graph, Provenance origins, Node* anchor = nullptr)
      : graph_(graph), origins_(std::move(origins)), anchor_(anchor) {}

  // Throws if the operator does not take so many operands or give so many results. Operands whose types or
  // shapes do not fit leave the results' types unknown: that is an error only if a run gets there.
  Node* MakeNode(Op op, const Values& operands, size_t result_count, Regions regions = {});

  Value* Make(Op op, const Values& operands) { return MakeNode(std::move(op), operands, 1)->result(); }
  Value* MakeConstant(Tensor value) { return Make(Constant{std::move(value)}, {}); }
  Value* MakeIntegers(const std::vector<int64_t>& values) { return MakeConstant(Tensor::Vector(values)); }

 protected:
  Graph& graph() const { return graph_; }
  const std::vector<Node*>& made() const { return made_; }

 private:
  Graph& graph_;
  Provenance origins_;
  Node* anchor_;
  std::vector<Node*> made_;
};

}  // namespace tensorsan
