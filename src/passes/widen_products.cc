#include <algorithm>

#include "ir/rewriter.h"
#include "ops/cast.h"
#include "ops/convolution.h"
#include "ops/matmul.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

// Hides no fault: the result is rounded to its narrow type, and overflows there.
bool Widen(Graph& graph, Node& node) {
  if (!node.IsOneOf<MatMul, Gemm, Conv, ConvTranspose>()) return false;
  const ElementType narrow = node.result()->type.element;
  const auto is_narrow = [&](const Value* value) {
    return value == nullptr || value->type.element == narrow;
  };
  if (narrow != ElementType::kF16 && narrow != ElementType::kBF16) return false;
  if (!std::ranges::all_of(node.operands(), is_narrow)) return false;
  Patch patch(graph, node);
  Values operands = node.operands();
  for (Value*& operand : operands) {
    if (operand != nullptr) operand = patch.Make(Cast{ElementType::kF32}, {operand});
  }
  return patch.Commit(patch.Make(Cast{narrow}, {patch.Make(node.op(), operands)}));
}

}  // namespace

void WidenProducts(Graph& graph) { RewriteEach(graph, Widen); }

}  // namespace tensorsan
