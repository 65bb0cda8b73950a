#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/matmul.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/transposes.h"

// The arithmetic is the same.
namespace tensorsan {
namespace {

bool IsMatrix(const Value* value) { return IsRankedFloat32(value) && value->type.rank() == 2; }

bool TakeBias(Graph& graph, Node& node) {
  if (node.As<Add>() == nullptr || !IsMatrix(node.result())) return false;
  for (const auto& [product, bias] : BothOrders(node)) {
    Node* matmul = SoleProducer<MatMul>(product);
    if (matmul == nullptr || !std::ranges::all_of(matmul->operands(), IsMatrix)) continue;
    if (!bias->type.constant || !BroadcastsInto(bias, product->type.dims())) continue;
    Patch patch(graph, node, {matmul});
    const Gemm gemm{.transB = matmul->As<MatMul>()->transpose_b};
    return patch.Commit(patch.Make(gemm, {matmul->operand(0), matmul->operand(1), bias}));
  }
  return false;
}

bool TakeTransposes(Graph& graph, Node& node) {
  if (node.As<Gemm>() == nullptr || !IsMatrix(node.result())) return false;
  Gemm gemm = *node.As<Gemm>();
  Values operands = node.operands();
  for (const size_t i : {0, 1}) {
    const std::optional<TransposedValue> transposed = AsTransposed(operands[i]);
    if (!transposed || transposed->order != Order{1, 0}) continue;
    operands[i] = transposed->source;
    (i == 0 ? gemm.transA : gemm.transB) ^= true;
  }
  if (operands == node.operands()) return false;
  Patch patch(graph, node);
  return patch.Commit(patch.Make(gemm, operands));
}

}  // namespace

void FuseGemm(Graph& graph) {
  RewriteEach(graph, TakeBias);
  RewriteEach(graph, TakeTransposes);
}

}  // namespace tensorsan
