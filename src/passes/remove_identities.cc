#include <algorithm>

#include "ir/rewriter.h"
#include "ops/activation.h"
#include "ops/cast.h"
#include "ops/movement.h"
#include "ops/rounding.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

bool ReturnsItsOperand(const Node& node) {
  if (node.operand(0) == nullptr || node.results().size() != 1) return false;
  if (node.As<Identity>() != nullptr) return true;
  const TensorType& operand = node.operand(0)->type;
  const TensorType& result = node.result()->type;
  if (!operand || !result) return false;
  if (node.As<Cast>() != nullptr) return operand.element == result.element;
  if (const auto* rounding = node.As<RoundTo>()) {
    return operand.element == result.element &&
           (rounding->to == ElementType::kF32 || !RoundTo::Applies(operand.element));
  }
  if (node.As<Dropout>() != nullptr) return node.operand(2) == nullptr;
  if (!operand.shape || operand.shape != result.shape) return false;
  return node.op().info().flow == Flow::kView || node.As<Expand>() != nullptr || node.As<Tile>() != nullptr ||
         (node.As<Concat>() != nullptr && node.operands().size() == 1);
}

// The inner view goes only if it cannot fail, since its failure would be a finding.
bool SkipInnerView(Graph& graph, Node& node) {
  if (node.As<Reshape>() == nullptr) return false;
  const Tensor& target = node.operand(1)->type.constant;
  const Node* inner = node.operand(0)->producer();
  if (!target || inner == nullptr || inner->op().info().flow != Flow::kView) return false;
  const TensorType& source = inner->operand(0)->type;
  const TensorType& middle = inner->result()->type;
  if (!source.StaticShape() || !middle.StaticShape() || std::ranges::count(target.Integers(), 0) > 0)
    return false;
  Patch patch(graph, node);
  return patch.Commit(patch.Make(node.op(), {inner->operand(0), node.operand(1)}));
}

bool RemoveIdentity(Graph& graph, Node& node) {
  return ReturnsItsOperand(node) ? Patch(graph, node).Commit(node.operand(0)) : SkipInnerView(graph, node);
}

}  // namespace

void RemoveIdentities(Graph& graph) { RewriteEach(graph, RemoveIdentity); }

}  // namespace tensorsan
