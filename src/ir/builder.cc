#include "ir/builder.h"

#include "ir/inference.h"
#include "ir/verifier.h"

namespace tensorsan {

Node* Builder::MakeNode(Op op, const Values& operands, size_t result_count, Regions regions) {
  VerifyArity(op.info(), operands, result_count);
  Node* node = graph_.Insert(anchor_, std::move(op), operands, result_count, std::move(regions));
  made_.push_back(node);
  node->origins = origins_;
  if (node->op().has_regions()) node->op().VerifyRegions(*node);
  InferTypes(*node);
  return node;
}

}  // namespace tensorsan
