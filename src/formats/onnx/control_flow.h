#pragma once

#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "formats/onnx/scope.h"

// The operators whose subgraphs take or give containers.
namespace tensorsan::onnx {

using BoundAttributes = std::vector<BoundAttribute>;

// Nested steps stay outside `step`, so that an error names only the innermost node.
void AtNode(const NodeProto& node, FunctionRef<void()> step);

const BoundAttribute& FindSubgraph(const BoundAttributes& attributes, std::string_view name);

struct ControlNode {
  const NodeProto& node;
  const Provenance& origins;
  const BoundAttributes& attributes;
  Region& region;  // The one that holds the node.
  int depth;       // Of its subgraphs.

  // Imports a subgraph's nodes into a region, given what its inputs stand for. Returns its outputs.
  FunctionRef<Items(const BoundAttribute&, const Items&, Region&)> import;
};

bool IsControlOp(const OperatorId& op);  // If, Loop or SequenceMap.

Items BuildControlOp(const ControlNode& owner, Items operands);

}  // namespace tensorsan::onnx
