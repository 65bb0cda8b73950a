#include <algorithm>
#include <cmath>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/convolution.h"
#include "ops/normalization.h"
#include "ops/unary.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

bool IsFloat32Constant(const Value* value) { return value->type.constant && IsRankedFloat32(value); }

// The convolution before the norm, if the two can become one.
Node* FoldableConv(const Node& norm) {
  Node* conv = SoleProducer<Conv>(norm.operand(0));
  if (conv == nullptr || conv->As<Conv>()->channels_last || !IsFloat32Constant(conv->operand(1)))
    return nullptr;
  return conv->operand(2) == nullptr || IsFloat32Constant(conv->operand(2)) ? conv : nullptr;
}

// The arithmetic on the statistics is left as nodes, so that folding it raises the flags that it would have.
bool FoldNorm(Graph& graph, Node& node) {
  const auto* norm = node.As<BatchNormalization>();
  if (norm == nullptr || norm->training_mode || node.results().size() != 1 ||
      !IsRankedFloat32(node.result())) {
    return false;
  }
  Value* data = node.operand(0);
  const int64_t rank = data->type.rank();
  if (rank < 2 || !data->type.dim(1).is_constant() ||
      !std::all_of(node.operands().begin() + 1, node.operands().end(), IsFloat32Constant)) {
    return false;
  }
  // An infinite scale would make NaN in the weights where the norm itself gives an infinity.
  const auto has_root = [&](float variance) { return std::isgreater(variance + norm->epsilon, 0.0F); };
  Node* conv = std::ranges::all_of(node.operand(4)->type.constant.values<float>(), has_root)
                   ? FoldableConv(node)
                   : nullptr;
  Patch patch(graph, node, conv != nullptr ? std::vector{conv} : std::vector<Node*>());
  const auto column = [&](Value* vector, int64_t axes) {
    std::vector<int64_t> shape(axes, 1);
    shape[0] = -1;
    return patch.Make(Reshape{}, {vector, patch.MakeIntegers(shape)});
  };
  Value* variance = patch.Make(Add{}, {node.operand(4), patch.MakeConstant(Tensor::Scalar(norm->epsilon))});
  Value* scale = patch.Make(Div{}, {node.operand(1), patch.Make(Sqrt{}, {variance})});
  Value* mean = node.operand(3);
  if (conv != nullptr && conv->operand(2) != nullptr) mean = patch.Make(Sub{}, {mean, conv->operand(2)});
  if (conv == nullptr) {
    Value* centred = patch.Make(Sub{}, {data, column(mean, rank - 1)});
    Value* scaled = patch.Make(Mul{}, {centred, column(scale, rank - 1)});
    return patch.Commit(patch.Make(Add{}, {scaled, column(node.operand(2), rank - 1)}));
  }
  Value* shift = patch.Make(Sub{}, {node.operand(2), patch.Make(Mul{}, {mean, scale})});
  Value* weights = patch.Make(Mul{}, {conv->operand(1), column(scale, rank)});
  return patch.Commit(patch.Make(conv->op(), {conv->operand(0), weights, shift}));
}

}  // namespace

void FoldBatchNorm(Graph& graph) { RewriteEach(graph, FoldNorm); }

}  // namespace tensorsan
