#include "ops/activation.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/movement.h"
#include "ops/ranking.h"
#include "ops/slicing.h"
#include "ops/views.h"
#include "sanitize/prove/rules.h"

namespace tensorsan {
namespace {

// Where an axis of the data, counted from the end, lies in a view of it.
std::optional<int64_t> AxisInView(const TensorType& data, const TensorType& view, int64_t axis) {
  if (!view.shape) return std::nullopt;
  const auto stride = [](const TensorType& type, int64_t from_end) {
    return Product({type.dims().end() + from_end + 1, type.dims().end()});
  };
  for (int64_t candidate = -1; candidate >= -view.rank(); --candidate) {
    if (view.dim(candidate) == data.dim(axis) && stride(view, candidate) == stride(data, axis))
      return candidate;
  }
  return std::nullopt;
}

// Where the node puts an axis of its data, if it keeps whole lines along it. Both count from the end.
std::optional<int64_t> FollowAxis(const Node& node, const OperandBounds& in, int64_t axis) {
  const TensorType& data = node.operand(0)->type;
  if (!data.shape || axis < -data.rank()) return std::nullopt;
  const int64_t rank = data.rank();
  const auto from_end = [&](int64_t other) { return NormalizeAxis(other, rank) - rank; };
  if (node.op().info().flow == Flow::kView) return AxisInView(data, node.result()->type, axis);
  if (const auto* transpose = node.As<Transpose>()) {
    const std::vector<int64_t> order = transpose->Resolve(rank);
    return std::ranges::find(order, axis + rank) - order.end();
  }
  bool kept = node.As<Expand>() != nullptr && KnownSize(data, axis) > 1;
  if (const auto* gather = node.As<Gather>()) kept = from_end(gather->axis) < axis;
  if (const auto* split = node.As<Split>()) kept = from_end(split->axis) != axis;
  if (node.As<Slice>() != nullptr && node.operand(3) != nullptr && in[3].exact) {
    kept = std::ranges::none_of(in[3].exact.Integers(), [&](int64_t cut) { return from_end(cut) == axis; });
  }
  return kept ? std::optional(axis) : std::nullopt;
}

Bounds Rearranged(const Node& node, const OperandBounds& in) {
  const Bounds& data = in[0];
  Bounds out = Bounds::Of(data.hull());
  if (const auto axis = FollowAxis(node, in, data.axis)) {
    out.lanes = data.lanes;
    out.axis = *axis;
  }
  if (FollowAxis(node, in, -1) == -1) {
    out.ball = data.ball;
    out.row_sum = data.row_sum;
  }
  if (node.As<Expand>() != nullptr) out.norm_step = data.norm_step;
  return out;
}

Bounds Chosen(const Node& node, const OperandBounds& in) {
  const Interval condition = in[0].hull();
  if (condition.low != condition.high)
    return Combine(in[1], in[2], [](auto& a, auto& b) { return Hull(a, b); });
  const size_t taken = condition.low != 0 ? 1 : 2;
  Bounds out{.lanes = in[taken].lanes, .axis = in[taken].axis, .ball = in[taken].ball};
  const TensorType& from = node.operand(taken)->type;
  const TensorType& to = node.result()->type;
  // Broadcasting a row of one element would multiply its sum.
  if (from.shape && to.shape && from.rank() > 0 && from.dim(-1) == to.dim(-1))
    out.row_sum = in[taken].row_sum;
  return out;
}

bool ScattersCopies(const Node& node) {
  const auto copies = [](const auto* scatter) {
    using enum ScatterReduction;
    return scatter != nullptr &&
           (scatter->reduction == kNone || scatter->reduction == kMax || scatter->reduction == kMin);
  };
  return copies(node.As<ScatterElements>()) || copies(node.As<ScatterND>());
}

}  // namespace

std::optional<Bounds> BoundCopy(const Node& node, const OperandBounds& in) {
  const OpInfo& info = node.op().info();
  if (node.IsOneOf<Identity, Dropout>()) return in[0];
  if (node.As<Where>() != nullptr) return Chosen(node, in);
  if (info.flow == Flow::kView || node.IsOneOf<Transpose, Expand, Gather, Split, Slice>())
    return Rearranged(node, in);
  if (info.flow != Flow::kMove && node.As<TopK>() == nullptr && !ScattersCopies(node)) return std::nullopt;

  const bool adds_zeros = node.IsOneOf<Pad, Trilu>();
  Interval all = adds_zeros ? Interval::Point(0) : Interval{kUnlimited, -kUnlimited};
  for (size_t i = 0; i < in.size(); ++i) {
    if (node.operand(i) == nullptr || info.index_operands.Contains(i) || info.shape_operands.Contains(i))
      continue;
    all = Hull(all, in[i].hull());
  }
  return Bounds::Of(all);
}

}  // namespace tensorsan
