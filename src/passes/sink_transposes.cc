#include <algorithm>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/indexing.h"
#include "ops/normalization.h"
#include "ops/quantized_products.h"
#include "ops/reduction.h"
#include "ops/resize.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/sink_through_view.h"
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

// Whether a later Transpose would undo this order, if it were sunk that far.
bool IsAwaited(const Value* value, const Order& order, int& visits_left) {
  for (const Use& use : value->uses()) {
    const Node* user = use.user;
    if (--visits_left < 0) return false;
    if (!user->op() || !user->result()->type.shape) continue;
    if (const auto transposed = AsTransposed(user->result())) {
      if (transposed->order == Inverse(order)) return true;
    } else if (user->op().info().flow == Flow::kElementwise ||
               user->IsOneOf<Concat, Split, Slice, Pad, Resize>()) {
      if (user->result()->type.rank() == std::ssize(order) && IsAwaited(user->result(), order, visits_left))
        return true;
    }
  }
  return false;
}

bool IsAwaited(const Value* value, const Order& order) {
  int visits_left = 64;  // The bound keeps the pass linear.
  return IsAwaited(value, order, visits_left);
}

// An operand of a node in the source's layout, or null if that would add a copy as large as the one it saves.
Value* InSourceLayout(Patch& patch, const Node& node, Value* operand, const Order& order) {
  if (const auto transposed = AsTransposed(operand); transposed && transposed->order == order) {
    return transposed->source;
  }
  const auto long_axes = [](const Value* value) {
    return std::ranges::count_if(value->type.dims(), [](const Dim& size) { return size != 1; });
  };
  if (long_axes(operand) == 0 && node.As<Concat>() == nullptr) return operand;
  const bool is_cheap = operand->type.constant || long_axes(operand) <= 1 ||
                        (long_axes(operand) < long_axes(node.result()) &&
                         order.back() != std::ssize(order) - 1 && operand->type.rank() == std::ssize(order));
  if (!is_cheap && !IsAwaited(node.result(), order)) return nullptr;
  if (const int64_t missing = std::ssize(order) - operand->type.rank(); missing > 0) {
    operand = patch.Make(Unsqueeze{}, {operand, patch.MakeIntegers(AllAxes(missing))});
  }
  if (const auto transposed = AsTransposed(operand)) {
    return MakeTranspose(patch, transposed->source, Through(transposed->order, Inverse(order)));
  }
  return MakeTranspose(patch, operand, Inverse(order));
}

// For an element-wise node, or a Concat.
Values SinkJointly(Patch& patch, const Node& node) {
  std::optional<TransposedValue> lead;
  for (const Value* operand : node.operands()) {
    if (operand != nullptr && !operand->type.shape) return {};
    if (!lead && operand != nullptr && operand->type.rank() == node.result()->type.rank())
      lead = AsTransposed(operand);
  }
  if (!lead) return {};
  Values operands = node.operands();
  for (Value*& operand : operands) {
    if (operand == nullptr) continue;
    operand = InSourceLayout(patch, node, operand, lead->order);
    if (operand == nullptr) return {};
  }
  const auto* concat = node.As<Concat>();
  const Op op = concat != nullptr ? Concat{Through(lead->order, {concat->axis})[0]} : node.op();
  return Rebuild(patch, node, op, operands, lead->order);
}

const ReduceAttributes* AsReduce(const Node& node) {
  if (const auto* op = node.As<ReduceMean>()) return op;
  if (const auto* op = node.As<ReduceSum>()) return op;
  if (const auto* op = node.As<ReduceMax>()) return op;
  return node.As<ReduceMin>();
}

Values SinkReduce(Patch& patch, const Node& node, const ReduceAttributes& op, const TransposedValue& data) {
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

// Known amounts are put in the source's order, since the operand that names axes needs a late opset.
Values SinkKnownPad(Patch& patch, const Node& node, const TransposedValue& data) {
  const std::vector<PadAxis> amounts = Pad::Resolve(TypesOf(node.operands()));
  std::vector<int64_t> pads(2 * amounts.size());
  for (size_t axis = 0; axis < amounts.size(); ++axis) {
    pads[data.order[axis]] = amounts[axis].before;
    pads[data.order[axis] + amounts.size()] = amounts[axis].after;
  }
  Values operands = {data.source, patch.MakeIntegers(pads)};
  if (node.operand(2) != nullptr) operands.push_back(node.operand(2));
  return Rebuild(patch, node, node.op(), operands, data.order);
}

// One position of an axis, or a list of them.
Values SinkGather(Patch& patch, const Node& node, const TransposedValue& data) {
  const int64_t rank = node.operand(1)->type.rank();
  const int64_t axis = Through(data.order, {node.As<Gather>()->axis})[0];
  if (rank > 1) return {};
  Order order = data.order;
  if (rank == 0) {
    std::erase(order, axis);
    for (int64_t& other : order) other -= other > axis ? 1 : 0;
  }
  return Rebuild(patch, node, Gather{axis}, {data.source, node.operand(1)}, order);
}

// For Pad and Slice, whose operand 3 names the axes that the others speak of.
Values SinkWithAxesOperand(Patch& patch, const Node& node, const TransposedValue& data) {
  Values operands = node.operands();
  operands.resize(std::max<size_t>(operands.size(), 4));
  Order axes = AllAxes(std::ssize(data.order));
  if (operands[3] != nullptr) {
    if (!operands[3]->type.constant) return {};
    axes = operands[3]->type.constant.Integers();
  } else if (node.As<Slice>() != nullptr) {
    if (!operands[1]->type.constant) return {};
    axes.resize(operands[1]->type.constant.size());
  }
  const ElementType element = operands[1]->type.element;
  operands[0] = data.source;
  operands[3] = patch.MakeConstant(Convert(Tensor::Vector(Through(data.order, axes)), element));
  return Rebuild(patch, node, node.op(), operands, data.order);
}

Values SinkShape(Patch& patch, const ShapeOf& op, const TransposedValue& data) {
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
Values SkipBatchViews(Patch& patch, const Node& split, const TransposedValue& stack) {
  const Node* join = stack.source->ProducerIf<Reshape>();
  if (join == nullptr || stack.order != Order{0, 2, 1} || !join->operand(0)->type.shape) return {};
  Dims dims = join->operand(0)->type.dims();
  const Dims& joined = stack.source->type.dims();
  if (dims.size() < 2 || !std::equal(joined.begin() + 1, joined.end(), dims.end() - 2)) return {};
  Order order = AllAxes(std::ssize(dims));
  std::iter_swap(order.end() - 2, order.end() - 1);
  std::iter_swap(dims.end() - 2, dims.end() - 1);
  if (split.result()->type.dims() != dims) return {};
  if (const std::optional<TransposedValue> inner = AsTransposed(join->operand(0))) {
    return {MakeTranspose(patch, inner->source, Through(inner->order, order))};
  }
  return {MakeTranspose(patch, join->operand(0), order)};
}

// A file keeps its attributes within its opset, and its images in the layout that other runtimes expect.
enum class SinkingGoal { kRun, kFile };

Values Sunk(Patch& patch, const Node& node, SinkingGoal goal) {
  if (node.op().info().flow == Flow::kElementwise || node.As<Concat>() != nullptr)
    return SinkJointly(patch, node);
  const std::optional<TransposedValue> data = AsTransposed(node.operand(0));
  if (const std::optional<TransposedValue> outer = AsTransposed(node.result())) {
    if (data) return {MakeTranspose(patch, data->source, Through(data->order, outer->order))};
    return std::ranges::is_sorted(outer->order) ? Values{outer->source} : Values();
  }
  if (!data) return {};
  if (node.op().info().flow == Flow::kView) {
    const Values skipped = node.As<Reshape>() != nullptr ? SkipBatchViews(patch, node, *data) : Values();
    Value* sunk =
        skipped.empty() ? SinkThroughView(patch, node, *data, goal == SinkingGoal::kRun) : skipped[0];
    return sunk != nullptr ? Values{sunk} : Values();
  }
  if (node.As<Pad>() != nullptr && node.operand(1)->type.constant && node.operand(3) == nullptr)
    return SinkKnownPad(patch, node, *data);
  if (node.As<Slice>() != nullptr) return SinkWithAxesOperand(patch, node, *data);
  if (const auto* op = AsReduce(node)) return SinkReduce(patch, node, *op, *data);
  if (const auto* op = node.As<ShapeOf>()) return SinkShape(patch, *op, *data);
  Values operands = node.operands();
  operands[0] = data->source;
  if (const auto* op = node.As<Split>()) {
    return Rebuild(patch, node, Split{Through(data->order, {op->axis})[0], op->num_outputs}, operands,
                   data->order);
  }
  const int64_t last = std::ssize(data->order) - 1;
  if (const auto* op = node.As<Softmax>(); op != nullptr && Through(data->order, {op->axis})[0] == last) {
    return Rebuild(patch, node, Softmax{}, operands, data->order);
  }
  if (goal == SinkingGoal::kFile) return {};
  if (node.As<Pad>() != nullptr) return SinkWithAxesOperand(patch, node, *data);
  if (node.As<Gather>() != nullptr) return SinkGather(patch, node, *data);
  if (node.As<DynamicQuantizeLinear>() != nullptr) {
    Values results = patch.MakeNode(node.op(), operands, node.results().size())->results();
    results[0] = MakeTranspose(patch, results[0], data->order);
    return results;
  }
  if (const auto* op = node.As<Resize>()) {
    Resize resize = *op;
    resize.axes = Through(data->order, op->axes.empty() ? AllAxes(std::ssize(data->order)) : op->axes);
    return Rebuild(patch, node, resize, operands, data->order);
  }
  return {};
}

bool ReadsTranspose(const Node& node) {
  return node.As<Transpose>() != nullptr || std::ranges::any_of(node.operands(), [](const Value* operand) {
           return operand != nullptr && operand->ProducerIf<Transpose>() != nullptr;
         });
}

// With `only_joins`, a transpose moves only where it meets another.
void SinkAll(Graph& graph, SinkingGoal goal, bool only_joins) {
  RewriteEach(graph, [&](Graph& part, Node& node) {
    if (!node.result()->type.shape || !ReadsTranspose(node)) return false;
    if (only_joins && node.As<Transpose>() == nullptr) return false;
    Patch patch(part, node);
    const Values results = Sunk(patch, node, goal);
    return !results.empty() && patch.Commit(results);
  });
}

}  // namespace

void SinkTransposes(Graph& graph) { SinkAll(graph, SinkingGoal::kRun, false); }

// A transpose that meets no other may have been multiplied on its way.
void SinkTransposesForFile(Graph& graph) {
  SinkAll(graph, SinkingGoal::kFile, true);
  const std::unique_ptr<Graph> trial = graph.Clone();
  SinkAll(*trial, SinkingGoal::kFile, false);
  FoldConstantsForFile(*trial);
  FoldShapes(*trial);
  MergeDuplicates(*trial);
  if (CountNodes(*trial) < CountNodes(graph)) SinkAll(graph, SinkingGoal::kFile, false);
}

}  // namespace tensorsan
