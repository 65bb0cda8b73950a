#include <numeric>

#include "ir/rewriter.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "passes/match.h"
#include "passes/passes.h"

// Each expansion returns the new result, or null to leave the node alone.
namespace tensorsan {
namespace {

Value* Scaled(Patch& patch, Value* value, float factor) {
  return factor == 1 ? value : patch.Make(Mul{}, {value, patch.MakeConstant(Tensor::Scalar(factor))});
}

Value* ExpandGemm(const Gemm& gemm, const Node& node, Patch& patch) {
  Value* a = gemm.transA ? patch.Make(Transpose{{1, 0}}, {node.operand(0)}) : node.operand(0);
  Value* product = Scaled(patch, patch.Make(MatMul{gemm.transB}, {a, node.operand(1)}), gemm.alpha);
  Value* addend = gemm.beta != 0 ? node.operand(2) : nullptr;
  if (addend == nullptr) return product;
  // Add would also broadcast the product, which Gemm must refuse.
  if (!product->type.shape || !BroadcastsInto(addend, product->type.dims())) return nullptr;
  return patch.Make(Add{}, {product, Scaled(patch, addend, gemm.beta)});
}

// A product overflows just when the power does.
Value* ExpandPow(const Node& node, Patch& patch) {
  Value* base = node.operand(0);
  const std::optional<double> exponent = ScalarOf(node.operand(1), base->type.rank());
  if (exponent != 2 && exponent != 3) return nullptr;
  Value* square = patch.Make(Mul{}, {base, base});
  return exponent == 2 ? square : patch.Make(Mul{}, {square, base});
}

Value* InPairs(const Op& op, const Node& node, Patch& patch) {
  Value* result = node.operand(0);
  for (size_t i = 1; i < node.operands().size(); ++i) result = patch.Make(op, {result, node.operand(i)});
  return result;
}

Value* OverSpatialAxes(const Op& reduce, const Node& node, Patch& patch) {
  if (node.operand(0)->type.rank() < 3) return nullptr;
  std::vector<int64_t> axes(node.operand(0)->type.rank() - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return patch.Make(reduce, {node.operand(0), patch.MakeIntegers(axes)});
}

Value* Expansion(const Node& node, Patch& patch) {
  if (const auto* gemm = node.As<Gemm>()) return ExpandGemm(*gemm, node, patch);
  if (node.As<Pow>() != nullptr) return ExpandPow(node, patch);
  if (node.As<Sum>() != nullptr) return InPairs(Add{}, node, patch);
  if (node.IsOneOf<Maximum, Minimum>() && node.operands().size() != 2) return InPairs(node.op(), node, patch);
  if (node.As<GlobalAveragePool>() != nullptr) return OverSpatialAxes(ReduceMean{}, node, patch);
  if (node.As<GlobalMaxPool>() != nullptr) return OverSpatialAxes(ReduceMax{}, node, patch);
  if (const auto* swish = node.As<Swish>(); swish != nullptr && swish->alpha == 1) {
    return patch.Make(Mul{}, {node.operand(0), patch.Make(Sigmoid{}, {node.operand(0)})});
  }
  return nullptr;
}

bool ExpandOperator(Graph& graph, Node& node) {
  if (!IsRankedFloat32(node.result())) return false;
  Patch patch(graph, node);
  Value* result = Expansion(node, patch);
  return result != nullptr && patch.Commit(result);
}

}  // namespace

void ExpandOperators(Graph& graph) { RewriteEach(graph, ExpandOperator); }

}  // namespace tensorsan
