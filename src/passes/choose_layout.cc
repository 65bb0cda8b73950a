#include "ir/rewriter.h"
#include "ops/convolution.h"
#include "ops/integer_product.h"
#include "ops/movement.h"
#include "ops/pooling.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/transposes.h"

namespace tensorsan {
namespace {

template <typename Windowed>
bool MakeChannelsLast(Graph& graph, Node& node) {
  const auto* found = node.As<Windowed>();
  if (found == nullptr || found->channels_last || node.results().size() != 1) return false;
  // The kernels slide over one or two axes.
  const TensorType& type = node.result()->type;
  const bool has_codes = type.shape && IsInteger(type.element);
  const int64_t rank = IsRankedFloat32(node.result()) || has_codes ? type.rank() : 0;
  if (rank != 3 && rank != 4) return false;
  Windowed op = *found;
  op.channels_last = true;
  Patch patch(graph, node);
  Values operands = node.operands();
  operands[0] = patch.Make(Transpose{rank == 3 ? Order{0, 2, 1} : Order{0, 2, 3, 1}}, {operands[0]});
  Value* result = patch.Make(op, operands);
  return patch.Commit(patch.Make(Transpose{rank == 3 ? Order{0, 2, 1} : Order{0, 3, 1, 2}}, {result}));
}

// A window between transposes from and to channels-last images, as TensorFlow's graphs have them.
template <typename Windowed>
bool AbsorbLayout(Graph& graph, Node& back) {
  Node* node = SoleProducer<Windowed>(back.operand(0));
  if (node == nullptr || node->As<Windowed>()->channels_last || node->results().size() != 1) return false;
  const std::optional<TransposedValue> image = AsTransposed(node->operand(0));
  if (!IsRankedFloat32(back.result()) || !image || image->order != Order{0, 3, 1, 2} ||
      back.As<Transpose>()->perm != Order{0, 2, 3, 1})
    return false;
  Windowed op = *node->As<Windowed>();
  op.channels_last = true;
  Patch patch(graph, back, {node});
  Values operands = node->operands();
  operands[0] = image->source;
  return patch.Commit(patch.Make(op, operands));
}

}  // namespace

void KeepLayout(Graph& graph) {
  RewriteEach(graph, [](Graph& part, Node& node) {
    return node.As<Transpose>() != nullptr &&
           (AbsorbLayout<Conv>(part, node) || AbsorbLayout<ConvTranspose>(part, node) ||
            AbsorbLayout<MaxPool>(part, node) || AbsorbLayout<AveragePool>(part, node));
  });
}

void ChooseLayout(Graph& graph) {
  RewriteEach(graph, [](Graph& part, Node& node) {
    return MakeChannelsLast<Conv>(part, node) || MakeChannelsLast<ConvTranspose>(part, node) ||
           MakeChannelsLast<MaxPool>(part, node) || MakeChannelsLast<AveragePool>(part, node) ||
           MakeChannelsLast<IntegerConv>(part, node);
  });
}

}  // namespace tensorsan
