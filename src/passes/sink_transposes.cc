#include <algorithm>

#include "ir/rewriter.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/resize.h"
#include "ops/views.h"
#include "passes/passes.h"
#include "passes/transposes.h"
#include "tensor/convert.h"

// Each rule rebuilds a node on the source of its transposed operand. It returns the values that replace the
// node's results, or none to leave it alone.
namespace tensorsan {
namespace {

Order Inverse(const Order& order) {
  Order inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

// The source's names for some axes of the transposed value.
Order Through(const Order& order, Order axes) {
  for (int64_t& axis : axes) axis = order[NormalizeAxis(axis, std::ssize(order))];
  return axes;
}

Values Rebuild(Patch& patch, const Node& node, const Op& op, const Values& operands, const Order& order) {
  Values results = patch.MakeNode(op, operands, node.results().size())->results();
  for (Value*& result : results) result = MakeTranspose(patch, result, order);
  return results;
}

// An operand of a broadcasting node in the source's layout, or null if that would take a real copy.
Value* InSourceLayout(Patch& patch, Value* operand, const Order& order) {
  if (const auto transposed = AsTransposed(operand); transposed && transposed->order == order) {
    return transposed->source;
  }
  const int64_t long_axes =
      std::ranges::count_if(operand->type.dims(), [](const Dim& size) { return size != 1; });
  if (long_axes == 0) return operand;
  if (long_axes > 1 && !operand->type.constant) return nullptr;
  if (const int64_t missing = std::ssize(order) - operand->type.rank(); missing > 0) {
    operand = patch.Make(Unsqueeze{}, {operand, patch.MakeIntegers(AllAxes(missing))});
  }
  return MakeTranspose(patch, operand, Inverse(order));
}

Values SinkElementwise(Patch& patch, const Node& node) {
  std::optional<Transposed> lead;
  for (const Value* operand : node.operands()) {
    if (operand != nullptr && !operand->type.shape) return {};
    if (!lead && operand != nullptr && operand->type.rank() == node.result()->type.rank())
      lead = AsTransposed(operand);
  }
  if (!lead) return {};
  Values operands = node.operands();
  for (Value*& operand : operands) {
    if (operand == nullptr) continue;
    operand = InSourceLayout(patch, operand, lead->order);
    if (operand == nullptr) return {};
  }
  return Rebuild(patch, node, node.op(), operands, lead->order);
}

Values SinkConcat(Patch& patch, const Node& node, const Order& order) {
  Values operands;
  for (const Value* operand : node.operands()) {
    const std::optional<Transposed> transposed = AsTransposed(operand);
    if (!transposed || transposed->order != order) return {};
    operands.push_back(transposed->source);
  }
  return Rebuild(patch, node, Concat{Through(order, {node.As<Concat>()->axis})[0]}, operands, order);
}

const ReduceAttributes* AsReduce(const Node& node) {
  if (const auto* op = node.As<ReduceMean>()) return op;
  if (const auto* op = node.As<ReduceSum>()) return op;
  if (const auto* op = node.As<ReduceMax>()) return op;
  return node.As<ReduceMin>();
}

Values SinkReduce(Patch& patch, const Node& node, const ReduceAttributes& op, const Transposed& data) {
  if (node.operand(1) == nullptr || !node.operand(1)->type.constant) return {};
  Order axes = Through(data.order, op.Resolve(std::ssize(data.order), node.operand(1)->type.constant));
  std::ranges::sort(axes);
  Order order;
  for (const int64_t axis : data.order) {
    const int64_t removed_before = std::ranges::lower_bound(axes, axis) - axes.begin();
    if (op.keepdims || !std::ranges::binary_search(axes, axis))
      order.push_back(axis - (op.keepdims ? 0 : removed_before));
  }
  return Rebuild(patch, node, node.op(), {data.source, patch.MakeIntegers(axes)}, order);
}

// For Pad and Slice, whose operand 3 names the axes that the others speak of.
Values SinkWithAxesOperand(Patch& patch, const Node& node, const Transposed& data) {
  Values operands = node.operands();
  operands.resize(std::max<size_t>(operands.size(), 4));
  Order axes = AllAxes(std::ssize(data.order));
  if (operands[3] != nullptr) {
    if (!operands[3]->type.constant) return {};
    axes = operands[3]->type.constant.Integers();
  } else if (node.As<Slice>() != nullptr) {
    return {};
  }
  const ElementType element = operands[3] != nullptr ? operands[3]->type.element : ElementType::kI64;
  operands[0] = data.source;
  operands[3] = patch.MakeConstant(Convert(Tensor::Vector(Through(data.order, axes)), element));
  return Rebuild(patch, node, node.op(), operands, data.order);
}

Values SinkShape(Patch& patch, const ShapeOf& op, const Transposed& data) {
  const int64_t rank = std::ssize(data.order);
  const auto clamp = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamp(op.start);
  const Order axes(data.order.begin() + start,
                   data.order.begin() + std::max(start, clamp(op.end.value_or(rank))));
  return {patch.Make(Gather{}, {patch.Make(ShapeOf{}, {data.source}), patch.MakeIntegers(axes)})};
}

// PyTorch transposes a stack of matrices by joining its batch axes, and splitting them again afterwards.
Values SkipBatchViews(Patch& patch, const Node& split, const Transposed& stack) {
  const Node* join = stack.source->ProducerIf<Reshape>();
  if (join == nullptr || stack.order != Order{0, 2, 1} || !join->operand(0)->type.shape) return {};
  Dims dims = join->operand(0)->type.dims();
  const Dims& joined = stack.source->type.dims();
  if (dims.size() < 2 || !std::equal(joined.begin() + 1, joined.end(), dims.end() - 2)) return {};
  Order order = AllAxes(std::ssize(dims));
  std::iter_swap(order.end() - 2, order.end() - 1);
  std::iter_swap(dims.end() - 2, dims.end() - 1);
  if (split.result()->type.dims() != dims) return {};
  if (const std::optional<Transposed> inner = AsTransposed(join->operand(0))) {
    return {MakeTranspose(patch, inner->source, Through(inner->order, order))};
  }
  return {MakeTranspose(patch, join->operand(0), order)};
}

Values Sunk(Patch& patch, const Node& node) {
  if (node.op().info().flow == Flow::kElementwise) return SinkElementwise(patch, node);
  const std::optional<Transposed> data = AsTransposed(node.operand(0));
  if (const std::optional<Transposed> outer = AsTransposed(node.result())) {
    if (data) return {MakeTranspose(patch, data->source, Through(data->order, outer->order))};
    return std::ranges::is_sorted(outer->order) ? Values{outer->source} : Values();
  }
  if (!data) return {};
  Values operands = node.operands();
  operands[0] = data->source;
  if (node.As<Reshape>() != nullptr) return SkipBatchViews(patch, node, *data);
  if (node.As<Concat>() != nullptr) return SinkConcat(patch, node, data->order);
  if (node.IsOneOf<Pad, Slice>()) return SinkWithAxesOperand(patch, node, *data);
  if (const auto* op = AsReduce(node)) return SinkReduce(patch, node, *op, *data);
  if (const auto* op = node.As<ShapeOf>()) return SinkShape(patch, *op, *data);
  if (const auto* op = node.As<Split>()) {
    return Rebuild(patch, node, Split{Through(data->order, {op->axis})[0], op->num_outputs}, operands,
                   data->order);
  }
  if (const auto* op = node.As<Resize>()) {
    Resize resize = *op;
    resize.axes = Through(data->order, op->axes.empty() ? AllAxes(std::ssize(data->order)) : op->axes);
    return Rebuild(patch, node, resize, operands, data->order);
  }
  return {};
}

bool Sink(Graph& graph, Node& node) {
  if (!node.result()->type.shape) return false;
  Patch patch(graph, node);
  const Values results = Sunk(patch, node);
  return !results.empty() && patch.Commit(results);
}

}  // namespace

void SinkTransposes(Graph& graph) { RewriteEach(graph, Sink); }

}  // namespace tensorsan
