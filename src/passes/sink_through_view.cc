#include "passes/sink_through_view.h"

#include <numeric>

#include "ops/arithmetic.h"
#include "ops/views.h"
#include "passes/view_rules.h"

namespace tensorsan {
namespace {

// Axes of the source that hold the same elements as some axes of the view. Axes of size 1 belong to none.
struct Group {
  Order from;
  Order to;
};

Order LongAxes(const Dims& dims) {
  Order axes;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

// Each group joins several axes into one, or splits one.
std::optional<std::vector<Group>> GroupAxes(const Dims& before, const Dims& after) {
  const Order from = LongAxes(before);
  const Order to = LongAxes(after);
  const auto run_length = [](const Dims& dims, std::span<const int64_t> axes, const Dim& product) -> size_t {
    Dim running = 1;
    for (size_t i = 0; i < axes.size(); ++i) {
      running = running * dims[axes[i]];
      if (running == product) return i + 1;
    }
    return 0;
  };
  std::vector<Group> groups;
  auto i = from.begin();
  auto k = to.begin();
  while (i != from.end() && k != to.end()) {
    const size_t joined = run_length(before, {i, from.end()}, after[*k]);
    const size_t split = joined > 0 ? 1 : run_length(after, {k, to.end()}, before[*i]);
    if (split == 0) return std::nullopt;
    groups.push_back({{i, i + std::max<size_t>(joined, 1)}, {k, k + split}});
    i += std::ssize(groups.back().from);
    k += std::ssize(groups.back().to);
  }
  return i == from.end() && k == to.end() ? std::optional(groups) : std::nullopt;
}

// The size of one axis of the view, read from the source. Null if its group has another open size.
Value* ComputeSize(Builder& builder, Value* source, const Group& group, const Dims& after, int64_t axis) {
  Dim others = 1;
  for (const int64_t other : group.to) others = others * (other == axis ? Dim(1) : after[other]);
  if (!others.is_constant() || others == 0) return nullptr;
  Value* size = nullptr;
  for (const int64_t part : group.from) {
    Value* factor = builder.Make(ShapeOf{part, part + 1}, {source});
    size = size == nullptr ? factor : builder.Make(Mul{}, {size, factor});
  }
  return others == 1 ? size : builder.Make(Div{}, {size, builder.MakeIntegers({others.constant()})});
}

Value* ComputeView(Builder& builder, Value* source, const std::vector<Group>& groups, const Dims& after,
                   const Order& axes) {
  Values sizes;
  for (const int64_t axis : axes) {
    const auto group =
        std::ranges::find_if(groups, [&](const Group& g) { return std::ranges::count(g.to, axis) > 0; });
    sizes.push_back(after[axis].is_constant() ? builder.MakeIntegers({after[axis].constant()})
                                              : ComputeSize(builder, source, *group, after, axis));
    if (sizes.back() == nullptr) return nullptr;
  }
  return builder.Make(Reshape{.allowzero = true}, {source, builder.Make(Concat{}, sizes)});
}

// The view's axes, in the order in which the source holds them. An axis of size 1 follows its neighbour, but
// never comes after an image's channels.
Order InSourceOrder(const std::vector<Group>& groups, const Dims& after) {
  Order axes;
  for (const Group& group : groups) axes.insert(axes.end(), group.to.begin(), group.to.end());
  if (std::ranges::is_sorted(axes)) {
    axes.resize(after.size());
    std::iota(axes.begin(), axes.end(), 0);
    return axes;
  }
  for (int64_t axis = 0; axis < std::ssize(after); ++axis) {
    if (after[axis] != 1) continue;
    const auto last = axes.end() - 1;
    axes.insert(std::find_if(axes.begin(), last, [&](int64_t other) { return other > axis; }), axis);
  }
  return axes;
}

}  // namespace

// A transpose that keeps the last axis copies whole rows, and attention's kernel reads through it.
Value* SinkThroughView(Builder& builder, const Node& view, const TransposedValue& data,
                       bool may_compute_sizes) {
  if (data.order.empty() || data.order.back() == std::ssize(data.order) - 1 ||
      SafeView(view.result()) == nullptr)
    return nullptr;
  const Dims& after = view.result()->type.dims();
  std::optional<std::vector<Group>> groups = GroupAxes(view.operand(0)->type.dims(), after);
  if (!groups) return nullptr;
  const Order long_axes = LongAxes(data.source->type.dims());
  for (Group& group : *groups) {
    for (int64_t& axis : group.from) axis = data.order[axis];
    if (std::ranges::search(long_axes, group.from).empty()) return nullptr;
  }
  std::ranges::sort(*groups, {}, &Group::from);
  const Order axes = InSourceOrder(*groups, after);
  Dims dims;
  Order order(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    dims.push_back(after[axes[i]]);
    order[axes[i]] = static_cast<int64_t>(i);
  }
  Value* source = ViewAs(builder, data.source, dims);
  if (source == nullptr && may_compute_sizes)
    source = ComputeView(builder, data.source, *groups, after, axes);
  return source != nullptr && source->type.shape == dims ? MakeTranspose(builder, source, order) : nullptr;
}

}  // namespace tensorsan
