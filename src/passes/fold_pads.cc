#include <algorithm>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/convolution.h"
#include "ops/slicing.h"
#include "passes/match.h"
#include "passes/passes.h"

// A convolution pads with the same zeros. Only an infinite weight can tell, which makes NaN of a stored zero.
namespace tensorsan {
namespace {

bool PadsWithZeros(const Node& pad) {
  const auto is_known = [](const Value* value) { return value == nullptr || value->type.constant; };
  return pad.As<Pad>()->mode == Pad::Mode::kConstant && is_known(pad.operand(1)) &&
         is_known(pad.operand(3)) && (pad.operand(2) == nullptr || IsFilledWith(pad.operand(2), 0)) &&
         pad.result()->type.shape;
}

bool Fold(Graph& graph, Node& node) {
  const auto* conv = node.As<Conv>();
  Node* pad = conv != nullptr ? node.operand(0)->ProducerIf<Pad>() : nullptr;
  if (pad == nullptr || conv->pads_to_same() || !PadsWithZeros(*pad)) return false;
  if (!node.result()->type.shape) return false;
  const std::vector<PadAxis> amounts = Pad::Resolve(TypesOf(pad->operands()));
  const size_t spatial = amounts.size() - 2;
  const size_t first = conv->channels_last ? 1 : 2;
  Conv padded = *conv;
  padded.auto_pad = AutoPad::kNotSet;
  padded.pads.resize(2 * spatial);
  for (size_t axis = 0; axis < amounts.size(); ++axis) {
    const auto [before, after] = amounts[axis];
    const bool is_spatial = axis >= first && axis < first + spatial;
    const int64_t most = is_spatial ? INT16_MAX : 0;
    if (std::min(before, after) < 0 || std::max(before, after) > most) return false;
    if (!is_spatial) continue;
    const SpatialAxis own = conv->Stated(axis - first);
    padded.pads[axis - first] = own.pad_before + before;
    padded.pads[axis - first + spatial] = own.pad_after + after;
  }
  Patch patch(graph, node, {pad});
  Values operands = node.operands();
  operands[0] = pad->operand(0);
  return patch.Commit(patch.Make(padded, operands));
}

}  // namespace

void FoldPads(Graph& graph) { RewriteEach(graph, Fold); }

}  // namespace tensorsan
