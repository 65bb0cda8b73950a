#pragma once

#include "ir/graph.h"
#include "ops/registry.h"

// Operators with regions. ops/interpreter.h runs them.
namespace tensorsan {

// If(condition, captures...). Region 0 is the then-branch and region 1 the else-branch. They have only
// captures.
struct If {
  static constexpr OpInfo kInfo{.name = "If", .max_operands = kAnyNumber, .max_results = kAnyNumber};
  void InferWithRegions(Node& node) const;
  void VerifyRegions(const Node& node) const;
};

// Loop(trip count?, condition?, carried..., captures...) gives (carried..., stacked...).
// Its body takes (iteration, condition, carried..., captures...) and gives (condition, carried..., row...).
struct Loop {
  static constexpr OpInfo kInfo{
      .name = "Loop", .min_operands = 0, .max_operands = kAnyNumber, .max_results = kAnyNumber};
  static size_t CarriedCount(const Node& node) { return node.FirstCapture(0) - 2; }
  void InferWithRegions(Node& node) const;
  void VerifyRegions(const Node& node) const;
};

// Fused(captures...) means what its one region means. The nodes in it run as one kernel.
struct Fused {
  static constexpr OpInfo kInfo{.name = "Fused", .max_operands = kAnyNumber};
  void InferWithRegions(Node& node) const;
  void VerifyRegions(const Node& node) const;
};

void AddControlFlowOps(OpList& list);

}  // namespace tensorsan
