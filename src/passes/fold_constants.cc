#include <algorithm>
#include <set>

#include "base/limits.h"
#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/control_flow.h"
#include "ops/evaluator.h"
#include "ops/rounding.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

constexpr double kMostFoldedFlops = 1e9;  // Beyond it, the tuned kernels are quicker in many runs.
constexpr int64_t kMostGrowthInAll = 16 * kMaxFoldedGrowthBytes;

bool IsConstant(const Value* value) { return value == nullptr || value->ProducerIf<Constant>() != nullptr; }

bool ReplaceWithConstants(Graph& graph, Node& node, const std::vector<Tensor>& tensors) {
  Patch patch(graph, node);
  Values constants;
  for (const Tensor& tensor : tensors) constants.push_back(patch.MakeConstant(tensor));
  return patch.Commit(constants);
}

// A region is compiled on its own, and can pack only the weights that it holds.
void MoveConstantsIntoRegions(Graph& graph, Node& node) {
  std::vector<Node*> moved;
  for (size_t i = 0; i < node.regions().size(); ++i) {
    Graph& region = node.region(i);
    const std::vector<Node*> body = region.nodes();
    size_t position = node.FirstCapture(i);
    for (Value* capture : region.captures()) {
      Node* constant = node.operand(position++)->ProducerIf<Constant>();
      if (constant == nullptr) continue;
      region.ReplaceUses(capture,
                         region.InsertCopy(body.empty() ? nullptr : body[0], *constant, {})->result());
      moved.push_back(constant);
    }
  }
  node.RemoveUnusedCaptures();
  for (Node* constant : moved) EraseIfUnused(graph, constant);
}

std::optional<size_t> KnownBranch(const Node& node) {
  if (node.As<If>() == nullptr) return std::nullopt;
  const Tensor& condition = node.operand(0)->type.constant;
  if (!condition || condition.size() != 1) return std::nullopt;
  return condition.IntegerAt(0) != 0 ? 0 : 1;
}

class Folder {
 public:
  void Fold(Graph& graph) {
    for (Node* node : graph.nodes()) {
      if (node->erased() || node->As<Constant>() != nullptr) continue;
      RefreshTypes(*node);
      if (node->op().info().draws) continue;
      if (const auto* rounding = node->As<RoundTo>(); rounding != nullptr && rounding->gauge >= 0) continue;
      if (node->op().has_regions()) {
        FoldRegions(graph, *node);
      } else if (const Tensor known = node->result()->type.KnownValue();
                 known && node->results().size() == 1) {
        ReplaceWithConstants(graph, *node, {known});
      } else if (std::ranges::all_of(node->operands(), IsConstant) && TakeFromBudget(*node)) {
        Evaluate(graph, *node);
      }
    }
  }

 private:
  void FoldRegions(Graph& graph, Node& node) {
    if (node.As<Fused>() != nullptr) return;
    MoveConstantsIntoRegions(graph, node);
    const std::optional<size_t> branch = KnownBranch(node);
    if (!branch) {
      for (const auto& region : node.regions()) Fold(*region);
      node.RemoveUnusedCaptures();
      return InferTypes(node);
    }
    Graph& taken = node.region(*branch);
    Fold(taken);
    const auto first = node.operands().begin() + node.FirstCapture(*branch);
    Patch(graph, node).Commit(graph.InsertBody(&node, taken, Values(first, first + taken.capture_count())));
  }

  // Growth is counted in elements, so that widening a weight is free.
  bool TakeFromBudget(const Node& node) {
    double elements = 0;
    int width = 0;
    for (const Value* result : node.results()) {
      const std::optional<Shape> shape = result->type.StaticShape();
      if (!shape || !result->type) return false;
      if (result->type.element == ElementType::kString) return false;  // See tensor/strings.h.
      double count = 1;
      for (const int64_t size : *shape) count = std::min(count * static_cast<double>(size), 1e18);
      elements += count;
      width = std::max(width, ByteWidth(result->type.element));
    }
    for (const Value* operand : std::set(node.operands().begin(), node.operands().end())) {
      if (operand != nullptr) elements -= static_cast<double>(operand->type.constant.size());
    }
    const double growth = std::max(elements, 0.0) * width;
    if (growth > std::min(kMaxFoldedGrowthBytes, growth_left_)) return false;
    if (node.op().Flops(TypesOf(node.operands()), node.result()->type) > kMostFoldedFlops) return false;
    growth_left_ -= static_cast<int64_t>(growth);
    return true;
  }

  static void Evaluate(Graph& graph, Node& node) {
    std::vector<Tensor> operands;
    for (const TensorType& type : TypesOf(node.operands())) operands.push_back(type.constant);
    try {
      ReplaceWithConstants(graph, node, EvaluateOp(node.op(), operands, node.results().size()));
      for (const Tensor& operand : operands) operand.ReleasePages();
    } catch (const Error& error) {
      // It is a fault only if a run gets here.
      if (error.kind() == ErrorKind::kInternal) throw;
    }
  }

  int64_t growth_left_ = kMostGrowthInAll;
};

}  // namespace

void FoldConstants(Graph& graph) { Folder().Fold(graph); }

}  // namespace tensorsan
