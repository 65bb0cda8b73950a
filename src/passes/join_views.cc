#include <algorithm>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/matmul.h"
#include "ops/rules.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/view_rules.h"

// Hides no fault: only views that cannot fail are dropped, and the arithmetic is the same.
namespace tensorsan {
namespace {

// The positions in the result of the axes that an Unsqueeze adds.
std::optional<std::vector<int64_t>> AddedAxes(const Node& node) {
  if (node.As<Unsqueeze>() == nullptr || !node.operand(1)->type.constant) return std::nullopt;
  std::vector<int64_t> axes =
      NormalizeAxes(node.operand(1)->type.constant.Integers(), node.result()->type.rank());
  std::ranges::sort(axes);
  return axes;
}

Value* JoinUnsqueezes(Patch& patch, const Node& inner, const Node& outer) {
  auto axes = AddedAxes(inner);
  const auto later = AddedAxes(outer);
  if (!axes || !later) return nullptr;
  for (const int64_t added : *later) {
    for (int64_t& axis : *axes) axis += axis >= added ? 1 : 0;
    axes->push_back(added);
  }
  std::ranges::sort(*axes);
  return patch.Make(Unsqueeze{}, {inner.operand(0), patch.MakeIntegers(*axes)});
}

bool CopiesNoSize(const Node& node) {
  const auto* reshape = node.As<Reshape>();
  if (reshape == nullptr) return false;
  const Tensor& target = node.operand(1)->type.constant;
  return reshape->allowzero || (target && std::ranges::count(target.Integers(), 0) == 0);
}

Value* SkipInnerView(Patch& patch, const Node& node) {
  const Node* inner = SafeView(node.operand(0));
  if (inner == nullptr) return nullptr;
  Value* source = inner->operand(0);
  if (SafeView(node.result()) != nullptr) {
    if (source->type.shape == node.result()->type.shape) return source;
    if (Value* joined = JoinUnsqueezes(patch, *inner, node)) return joined;
    if (Value* view = ViewAs(patch, source, node.result()->type.dims())) return view;
  }
  return CopiesNoSize(node) ? patch.Make(node.op(), {source, node.operand(1)}) : nullptr;
}

bool IsPlainProduct(const Node& node) {
  const auto* gemm = node.As<Gemm>();
  if (gemm == nullptr || gemm->transA || gemm->transB || gemm->alpha != 1 || gemm->beta != 1) return false;
  if (!node.result()->type.shape || node.result()->type.rank() != 2) return false;
  return node.operand(2) == nullptr || BroadcastsInto(node.operand(2), {node.result()->type.dim(1)});
}

// Exporters flatten the leading axes for a Gemm, and restore them. A MatMul takes them as they are, and what
// follows it can then join its epilogue.
bool UnwrapProduct(Graph& graph, Node& node) {
  Node* gemm = SoleProducer<Gemm>(node.operand(0));
  if (gemm == nullptr || !IsPlainProduct(*gemm) || SafeView(node.result()) == nullptr) return false;
  const Node* flatten = SafeView(gemm->operand(0));
  Dims dims = node.result()->type.dims();
  if (flatten == nullptr || dims.size() < 3 || dims.back() != gemm->result()->type.dim(1)) return false;
  if (!dims.back().is_constant() || dims.back() == 0) return false;
  dims.back() = gemm->operand(0)->type.dim(1);
  Patch patch(graph, node, {gemm});
  Value* rows = ViewAs(patch, flatten->operand(0), dims);
  if (rows == nullptr) return false;
  Value* product = patch.Make(MatMul{}, {rows, gemm->operand(1)});
  return patch.Commit(gemm->operand(2) != nullptr ? patch.Make(Add{}, {product, gemm->operand(2)}) : product);
}

bool JoinView(Graph& graph, Node& node) {
  if (node.op().info().flow != Flow::kView || !node.result()->type.shape) return false;
  if (UnwrapProduct(graph, node)) return true;
  Patch patch(graph, node);
  Value* result = SkipInnerView(patch, node);
  return result != nullptr && patch.Commit(result);
}

}  // namespace

void JoinViews(Graph& graph) { RewriteEach(graph, JoinView); }

}  // namespace tensorsan
