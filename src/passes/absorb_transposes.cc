#include "ir/rewriter.h"
#include "ops/matmul.h"
#include "passes/passes.h"
#include "passes/transposes.h"

namespace tensorsan {
namespace {

// What is left of the transpose keeps the last axis in place, so it copies whole rows.
bool Absorb(Graph& graph, Node& node) {
  const auto* matmul = node.As<MatMul>();
  std::optional<TransposedValue> right = matmul != nullptr ? AsTransposed(node.operand(1)) : std::nullopt;
  if (!right || right->order.size() < 2) return false;
  Order& order = right->order;
  const int64_t last = std::ssize(order) - 1;
  if (order[last - 1] != last) return false;
  std::swap(order[last - 1], order[last]);
  if (!node.operand(1)->HasOneUse() && !std::ranges::is_sorted(order)) return false;
  Patch patch(graph, node, {node.operand(1)->producer()});
  Value* b = MakeTranspose(patch, right->source, order);
  return patch.Commit(patch.Make(MatMul{!matmul->transpose_b}, {node.operand(0), b}));
}

bool AbsorbIntoGemm(Graph& graph, Node& node) {
  const std::optional<TransposedValue> right =
      node.As<Gemm>() != nullptr ? AsTransposed(node.operand(1)) : std::nullopt;
  if (!right || right->order != Order{1, 0}) return false;
  Gemm gemm = *node.As<Gemm>();
  gemm.transB = !gemm.transB;
  Patch patch(graph, node, {node.operand(1)->producer()});
  Values operands = node.operands();
  operands[1] = right->source;
  return patch.Commit(patch.Make(gemm, operands));
}

}  // namespace

void AbsorbTransposes(Graph& graph) {
  RewriteEach(graph,
              [](Graph& part, Node& node) { return Absorb(part, node) || AbsorbIntoGemm(part, node); });
}

}  // namespace tensorsan
