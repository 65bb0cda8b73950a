#include <algorithm>
#include <cmath>

#include "ir/rewriter.h"
#include "ops/activation.h"
#include "ops/cast.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/matmul.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "tensor/convert.h"

// Cast(Equal(ids, [0, 1, ...])) times a table picks the table's rows, and zeros for an id that is outside it.
// The table must be finite, since the product would make NaN of an infinity in any row.
namespace tensorsan {
namespace {

bool CountsUp(const Value* value, int64_t count, int64_t rank) {
  const Tensor& list = value->type.constant;
  if (!list || list.size() != count || list.rank() < 1 || list.rank() > rank || list.shape().back() != count)
    return false;
  for (int64_t i = 0; i < count; ++i) {
    if (list.IntegerAt(i) != i) return false;
  }
  return true;
}

bool Replace(Graph& graph, Node& node) {
  const auto* matmul = node.As<MatMul>();
  Node* cast = matmul != nullptr && !matmul->transpose_b ? node.operand(0)->ProducerIf<Cast>() : nullptr;
  Node* equal = cast != nullptr ? cast->operand(0)->ProducerIf<Equal>() : nullptr;
  if (equal == nullptr || !IsRankedFloat32(node.result()) || !MayRewrite(node.operand(1), Weights::kSmall))
    return false;
  const Tensor& table = node.operand(1)->type.constant;
  const auto is_finite = [](float x) { return std::isfinite(x); };
  if (table.rank() != 2 || !std::ranges::all_of(table.values<float>(), is_finite)) return false;
  const int64_t rows = table.shape()[0];
  for (const auto& [ids, positions] : BothOrders(*equal)) {
    const ElementType element = ids->type.element;
    if ((element != ElementType::kI32 && element != ElementType::kI64) || ids->type.rank() < 1) continue;
    if (ids->type.dim(-1) != 1 || !CountsUp(positions, rows, ids->type.rank())) continue;
    // Both -1 and `rows` name the added row of zeros.
    Tensor longer = Tensor::Zeros(ElementType::kF32, {rows + 1, table.shape()[1]});
    CopyElements(table, 0, longer, 0, table.size());
    Patch patch(graph, node, {equal, cast});
    const auto bound = [&](int64_t id) { return patch.MakeConstant(Convert(Tensor::Scalar(id), element)); };
    Value* indices =
        patch.Make(Clip{}, {patch.Make(Squeeze{}, {ids, patch.MakeIntegers({-1})}), bound(-1), bound(rows)});
    return patch.Commit(patch.Make(Gather{}, {patch.MakeConstant(longer), indices}));
  }
  return false;
}

}  // namespace

void GatherOneHot(Graph& graph) { RewriteEach(graph, Replace); }

}  // namespace tensorsan
