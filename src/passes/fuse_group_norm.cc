#include "ir/rewriter.h"
#include "ops/normalization.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/view_rules.h"

// PyTorch spells a group norm as an instance norm of [batch, groups, rest]. The arithmetic is the same.
namespace tensorsan {
namespace {

bool FuseGroupNormAt(Graph& graph, Node& node) {
  Node* norm = node.As<Reshape>() != nullptr ? SoleProducer<InstanceNormalization>(node.operand(0)) : nullptr;
  Node* grouping = norm != nullptr ? SafeView(norm->operand(0)) : nullptr;
  if (grouping == nullptr || !IsRankedFloat32(node.result())) return false;
  const TensorType& image = grouping->operand(0)->type;
  const TensorType& grouped = grouping->result()->type;
  if (image.shape != node.result()->type.shape || image.rank() < 3 || grouped.rank() != 3) return false;
  if (image.dim(0) != grouped.dim(0) || !image.dim(1).is_constant() || !grouped.dim(1).is_constant())
    return false;
  const int64_t channels = image.dim(1).constant();
  const int64_t groups = grouped.dim(1).constant();
  if (groups == 0 || channels % groups != 0 || channels > kMostFilledElements) return false;
  if (!IsFilledWith(norm->operand(1), 1) || !IsFilledWith(norm->operand(2), 0)) return false;
  Patch patch(graph, node, {norm});
  const auto filled = [&](double number) {
    return patch.MakeConstant(Tensor::Filled(ElementType::kF32, {channels}, number));
  };
  const GroupNormalization op{.num_groups = groups, .epsilon = norm->As<InstanceNormalization>()->epsilon};
  return patch.Commit(patch.Make(op, {grouping->operand(0), filled(1), filled(0)}));
}

}  // namespace

void FuseGroupNorm(Graph& graph) { RewriteEach(graph, FuseGroupNormAt); }

}  // namespace tensorsan
