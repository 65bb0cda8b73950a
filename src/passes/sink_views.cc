#include <algorithm>

#include "ir/rewriter.h"
#include "ops/convolution.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/view_rules.h"

// The arithmetic is the same, on the same rows.
namespace tensorsan {
namespace {

// A view that keeps the last axis, of a value whose node could take more into its epilogue.
const Node* ViewOfRows(const Value* value) {
  const Node* view = value->producer();
  if (view == nullptr || view->op().info().flow != Flow::kView || !IsRankedFloat32(value)) return nullptr;
  const Value* source = view->operand(0);
  const Node* maker = source->producer();
  if (maker == nullptr || !source->type.shape || source->type.rank() == 0 || value->type.rank() == 0)
    return nullptr;
  const bool has_epilogue =
      maker->IsOneOf<MatMul, Conv, ConvTranspose>() || maker->op().info().flow == Flow::kElementwise;
  return has_epilogue && source->type.dim(-1) == value->type.dim(-1) ? SafeView(value) : nullptr;
}

// An operand that is the same for every row, or null.
Value* AsRow(Patch& patch, Value* operand) {
  const Tensor& constant = operand->type.constant;
  if (!constant || constant.rank() <= 1) return constant ? operand : nullptr;
  return constant.size() == constant.shape().back() ? patch.MakeConstant(constant.Reshaped({constant.size()}))
                                                    : nullptr;
}

bool Sink(Graph& graph, Node& node) {
  if (node.op().info().flow != Flow::kElementwise || !IsRankedFloat32(node.result())) return false;
  if (node.results().size() != 1 || std::ranges::count(node.operands(), nullptr) > 0) return false;
  const auto lead = std::ranges::find_if(node.operands(), ViewOfRows);
  if (lead == node.operands().end() || (*lead)->type.shape != node.result()->type.shape) return false;
  const Node& view = *(*lead)->producer();
  Patch patch(graph, node);
  Values operands = node.operands();
  for (Value*& operand : operands) {
    const Node* twin = ViewOfRows(operand);
    const bool is_alike = twin != nullptr && operand->type.shape == (*lead)->type.shape &&
                          twin->operand(0)->type.shape == view.operand(0)->type.shape;
    operand = is_alike ? twin->operand(0) : AsRow(patch, operand);
    if (operand == nullptr) return false;
  }
  Values viewed = view.operands();
  viewed[0] = patch.Make(node.op(), operands);
  return patch.Commit(patch.Make(view.op(), viewed));
}

}  // namespace

void SinkViews(Graph& graph) { RewriteEach(graph, Sink); }

}  // namespace tensorsan
