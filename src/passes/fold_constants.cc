#include <algorithm>
#include <set>

#include "base/limits.h"
#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/control_flow.h"
#include "ops/evaluator.h"
#include "ops/quantization.h"
#include "ops/rounding.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

constexpr double kMostFoldedFlops = 1e9;  // Beyond it, the tuned kernels are quicker in many runs.

// The pipeline folds once, and then at most three times more: 256 MiB in all.
constexpr int64_t kMostGrowthAtFirst = 13 * kMaxFoldedGrowthBytes;
constexpr int64_t kMostGrowthLater = kMaxFoldedGrowthBytes;

constexpr int64_t kMostGrowthOfAFile = 1 << 16;  // For one node.
constexpr size_t kLargestRepeatedBytes = 512;

enum class Goal { kRun, kFile };

bool IsKnown(const Value* value) { return value == nullptr || value->type.constant; }

bool DecodesWeights(const Node& node) {
  if (node.As<DequantizeLinear>() == nullptr) return false;
  const Tensor& codes = node.operand(0)->type.constant;
  return codes.rank() >= 2 && ByteWidth(codes.element()) == 1;
}

bool ReplaceWithConstants(Graph& graph, Node& node, const std::vector<Tensor>& tensors) {
  Patch patch(graph, node);
  Values constants;
  for (const Tensor& tensor : tensors) constants.push_back(patch.MakeConstant(tensor));
  return patch.Commit(constants);
}

// A region is compiled on its own, and can pack only the weights that it holds.
// In a file, each region would hold a copy.
void MoveConstantsIntoRegions(Graph& graph, Node& node, Goal goal) {
  std::vector<Node*> moved;
  for (size_t i = 0; i < node.regions().size(); ++i) {
    Graph& region = node.region(i);
    const std::vector<Node*> body = region.nodes();
    size_t position = node.FirstCapture(i);
    for (Value* capture : region.captures()) {
      Node* constant = node.operand(position++)->ProducerIf<Constant>();
      if (constant == nullptr) continue;
      const bool is_repeated = goal == Goal::kFile && !constant->result()->HasOneUse();
      if (is_repeated && capture->type.constant.byte_size() > kLargestRepeatedBytes) continue;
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
  Folder(Goal goal, int64_t most_growth, bool keeps_codes = false)
      : goal_(goal), keeps_codes_(keeps_codes), growth_left_(most_growth) {}

  void Fold(Graph& graph) {
    for (Node* node : graph.nodes()) {
      if (node->erased() || node->As<Constant>() != nullptr) continue;
      RefreshTypes(*node);
      if (node->op().info().draws || (keeps_codes_ && DecodesWeights(*node))) continue;
      if (const auto* rounding = node->As<RoundTo>(); rounding != nullptr && rounding->gauge >= 0) continue;
      if (node->op().has_regions()) {
        FoldRegions(graph, *node);
      } else if (const Tensor known = node->result()->type.KnownValue();
                 known && node->results().size() == 1) {
        ReplaceWithConstants(graph, *node, {known});
      } else if (std::ranges::all_of(node->operands(), IsKnown) && TakeFromBudget(*node)) {
        Evaluate(graph, *node);
      }
    }
  }

 private:
  void FoldRegions(Graph& graph, Node& node) {
    if (node.As<Fused>() != nullptr) return;
    MoveConstantsIntoRegions(graph, node, goal_);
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

  // For a run, growth is counted in elements, so that widening a weight is free. A file grows by the bytes of
  // the results, less those of the operands that nothing else reads.
  bool TakeFromBudget(const Node& node) {
    if (goal_ == Goal::kFile && node.IsOneOf<QuantizeLinear, DequantizeLinear>()) return false;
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
      if (operand == nullptr) continue;
      const Tensor& constant = operand->type.constant;
      if (goal_ == Goal::kRun) {
        elements -= static_cast<double>(constant.size());
      } else if (operand->HasOneUse() && operand->producer() != nullptr) {
        elements -= static_cast<double>(constant.byte_size()) / width;
      }
    }
    const double growth = std::max(elements, 0.0) * width;
    const int64_t most = goal_ == Goal::kRun ? kMaxFoldedGrowthBytes : kMostGrowthOfAFile;
    if (growth > static_cast<double>(std::min(most, growth_left_))) return false;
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

  Goal goal_;
  bool keeps_codes_;
  int64_t growth_left_;
};

}  // namespace

void FoldConstants(Graph& graph) { Folder(Goal::kRun, kMostGrowthLater).Fold(graph); }
void FoldConstantsButCodes(Graph& graph) {
  Folder(Goal::kRun, kMostGrowthAtFirst, /*keeps_codes=*/true).Fold(graph);
}

void FoldConstantsForFile(Graph& graph) { Folder(Goal::kFile, kMostGrowthAtFirst).Fold(graph); }

}  // namespace tensorsan
