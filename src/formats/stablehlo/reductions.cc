// reduce, reduce_window and select_and_scatter.

#include <algorithm>

#include "formats/stablehlo/reducers.h"
#include "formats/stablehlo/rules.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;

Value* ReduceWith(Step& step, std::string_view op, Value* input, const Axes& axes) {
  return step.Make(op, {input, step.Integers(axes)}, {{"keepdims", int64_t{0}}});
}

bool CountsAlong(const Value* value, int64_t axis) {
  const Dim size = value->type.dim(axis);
  if (const Node* spread = MadeBy(value, "Expand")) {
    axis -= value->type.rank() - spread->operand(0)->type.rank();
    value = spread->operand(0);
  }
  const Node* node = value->producer();
  return node != nullptr && node->origins[0]->op == "stablehlo.iota" && IsInteger(ElementOf(value)) &&
         BitWidth(ElementOf(value)) >= 32 && axis >= 0 && value->type.dim(axis) == size &&
         Product(value->type.dims()) == size;
}

// The reducer of jnp.argmax and argmin. Empty for any other.
Values AsArgMax(Step& step, const Values& inputs, const Values& initial, const Axes& axes) {
  if (inputs.size() != 2 || axes.size() != 1 || ElementOf(inputs[0]) == kBool ||
      KnownNumber(initial[1]) != 0.0 || !CountsAlong(inputs[1], axes[0]))
    return {};
  const std::string formula = step.Formula(0);
  for (const auto& [test, name] : {std::pair("GT", "Max"), {"LT", "Min"}}) {
    const std::string wins = Format("or({}(a,c),NE(a,a))", test);
    if (formula != Format("select({0},a,c),select(or({0},and(EQ(a,c),LT(b,d))),b,d)", wins) ||
        !SimpleReducer{name}.HasIdentity(initial[0]))
      continue;
    Value* position =
        step.Make(Format("Arg{}", name), {inputs[0]}, {{"axis", axes[0]}, {"keepdims", int64_t{0}}});
    return {ReduceWith(step, Format("Reduce{}", name), inputs[0], axes),
            step.Cast(position, ElementOf(inputs[1]))};
  }
  return {};
}

Values Reduce(Step& step) {
  auto [values, initial] = ReductionOperands(step);
  const Shape shape = ShapeOf(values[0]);
  Axes axes = step.AxesOf({"dimensions"}, std::ssize(shape));
  std::ranges::sort(axes);
  const Axes kept = OtherAxes(axes, std::ssize(shape));
  if (ElementCount(shape) == 0) {
    for (Value*& value : initial) value = step.Expand(value, Picked(shape, kept));
    return initial;
  }
  const auto combine = [&](const Values& a, const Values& b) {
    return Combined(step, 0, a, b, step.place());
  };
  if (const std::optional<SimpleReducer> reducer = SimpleReducerOf(step); reducer && !axes.empty()) {
    const Values reduced = {ReduceWith(step, reducer->reduce, values[0], axes)};
    return reducer->HasIdentity(initial[0]) ? reduced : combine(initial, reduced);
  }
  if (Values found = AsArgMax(step, values, initial, axes); !found.empty()) return found;
  std::vector<Axes> groups = {axes};
  for (const int64_t axis : kept) groups.push_back({axis});
  for (Value*& value : values) value = step.Group(value, groups);
  return combine(initial, FoldAxis(step, values, 0, combine));
}

struct WindowAxis {
  int64_t input = 0;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Emitter::Padding padding;

  int64_t Output() const {
    const int64_t padded =
        input + std::max<int64_t>(input - 1, 0) * padding.between + padding.before + padding.after;
    const int64_t span = (size - 1) * dilation + 1;
    return padded < span ? 0 : (padded - span) / stride + 1;
  }
  bool IsIdle() const { return size == 1 && stride == 1 && padding == Emitter::Padding(); }
};

using Window = std::vector<WindowAxis>;

// `windows` is the shape that the file gives to one element for each window.
Window ReadWindow(const Step& step, const Shape& windows) {
  const Shape& shape = step.OperandType(0).shape;
  const size_t rank = shape.size();
  const std::vector<int64_t> sizes = step.Positives({"window_dimensions"}, rank);
  const std::vector<int64_t> strides = step.Positives({"window_strides"}, rank);
  const std::vector<int64_t> dilations = step.Positives({"window_dilations"}, rank);
  const std::vector<int64_t> spreads = step.Positives({"base_dilations"}, rank);
  const std::vector<int64_t> pads = step.Numbers({"padding"}, 2 * rank, 0);
  Window window;
  Shape output;
  for (size_t i = 0; i < rank; ++i) {
    window.push_back(
        {shape[i], sizes[i], strides[i], dilations[i], {pads[2 * i], pads[2 * i + 1], spreads[i] - 1}});
    output.push_back(window.back().Output());
  }
  Require(output == windows, "its windows have the shape {}, but the file says {}", ToString(output),
          ToString(windows));
  return window;
}

Axes SlidingAxes(const Window& window) {
  Axes axes;
  for (int64_t axis = 0; axis < std::ssize(window); ++axis) {
    if (!window[axis].IsIdle()) axes.push_back(axis);
  }
  return axes;
}

// One axis after the other, from the last, which keeps the elements in their order.
Values FoldWindows(Step& step, Values values, const Values& fills, const Window& window, Combine combine) {
  std::vector<Emitter::Padding> paddings;
  for (const WindowAxis& axis : window) paddings.push_back(axis.padding);
  for (size_t i = 0; i < values.size(); ++i) values[i] = step.Pad(values[i], fills[i], paddings);
  for (int64_t axis = std::ssize(window) - 1; axis >= 0; --axis) {
    const WindowAxis& along = window[axis];
    if (along.size == 1 && along.stride == 1) continue;
    const Shape taps = {along.size, along.Output()};
    Value* places =
        step.Make("Add", {step.With("Mul", step.PositionsAlong(0, taps), static_cast<double>(along.dilation)),
                          step.With("Mul", step.PositionsAlong(1, taps), static_cast<double>(along.stride))});
    for (Value*& value : values) value = step.Make("Gather", {value, places}, {{"axis", axis}});
    values = FoldAxis(step, values, axis, combine);
  }
  return values;
}

// jnp.cumsum and its like are windows as long as their axis. Null for any other.
Value* AsCumulative(Step& step, Value* value, const SimpleReducer& reducer, const Window& window) {
  const Axes sliding = SlidingAxes(window);
  if (sliding.size() != 1 || ElementOf(value) == kBool) return nullptr;
  const int64_t axis = sliding[0];
  const auto& [count, size, stride, dilation, padding] = window[axis];
  const bool backward = padding == Emitter::Padding{.after = count - 1};
  if (size != count || stride != 1 || dilation != 1 ||
      (!backward && padding != Emitter::Padding{.before = count - 1}))
    return nullptr;
  if (reducer.binary == "Add" || reducer.binary == "Mul") {
    return step.Make(reducer.binary == "Add" ? "CumSum" : "CumProd", {value, step.Integer(axis)},
                     {{"reverse", int64_t{backward}}});
  }
  for (int64_t reach = 1; reach < count; reach *= 2) {
    Value* joined = step.Make(
        reducer.binary, {step.Slice(value, axis, 0, count - reach), step.Slice(value, axis, reach, count)});
    const Values parts = backward ? Values{joined, step.Slice(value, axis, count - reach, count)}
                                  : Values{step.Slice(value, axis, 0, reach), joined};
    value = step.Make("Concat", parts, {{"axis", axis}});
  }
  return value;
}

// Null if it is no pooling of floats.
Value* AsPool(Step& step, Value* value, const SimpleReducer& reducer, const Window& window) {
  const Axes sliding = SlidingAxes(window), idle = OtherAxes(sliding, std::ssize(window));
  const bool sums = reducer.binary == "Add";
  if (!IsFloat(ElementOf(value)) || (!sums && reducer.binary != "Max") || sliding.empty()) return nullptr;
  std::vector<int64_t> sizes, strides, before, after;
  for (const int64_t axis : sliding) {
    const auto& [input, size, stride, dilation, padding] = window[axis];
    if (dilation > 1 || padding.between > 0 || std::min(padding.before, padding.after) < 0 ||
        std::max(padding.before, padding.after) >= size || input == 0)
      return nullptr;
    sizes.push_back(size);
    strides.push_back(stride);
    before.push_back(padding.before);
    after.push_back(padding.after);
  }
  // The last idle axis serves as the channels.
  const Axes order = Joined(idle, sliding);
  const Shape outer = Picked(ShapeOf(value), idle);
  const int64_t channels = outer.empty() ? 1 : outer.back();
  const Shape image = Joined({ElementCount(outer) / channels, channels}, Picked(ShapeOf(value), sliding));
  Attributes attributes = {{"kernel_shape", sizes}, {"strides", strides}, {"pads", Joined(before, after)}};
  if (sums) attributes.push_back({"count_include_pad", int64_t{1}});
  value = step.Make(sums ? "AveragePool" : "MaxPool", {step.Reshape(step.Transpose(value, order), image)},
                    attributes);
  value = step.Transpose(step.Reshape(value, Picked(step.ResultType().shape, order)), Inverse(order));
  return sums ? step.With("Mul", value, static_cast<double>(ElementCount(sizes))) : value;
}

Values ReduceWindow(Step& step) {
  auto [values, initial] = ReductionOperands(step);
  const Shape& shape = step.ResultType().shape;
  const Window window = ReadWindow(step, shape);
  if (ElementCount(shape) == 0) {
    for (Value*& value : initial) value = step.Expand(value, shape);
    return initial;
  }
  if (const auto reducer = SimpleReducerOf(step); reducer && reducer->HasIdentity(initial[0])) {
    if (Value* result = AsCumulative(step, values[0], *reducer, window)) return {result};
    if (Value* result = AsPool(step, values[0], *reducer, window)) return {result};
  }
  const auto combine = [&](const Values& a, const Values& b) {
    return Combined(step, 0, a, b, step.place());
  };
  return combine(initial, FoldWindows(step, values, initial, window, combine));
}

// The gradient of a max pool. Padding is never selected; a window of nothing else writes to a spare element.
Values SelectAndScatter(Step& step) {
  const Shape& shape = step.OperandType(0).shape;
  const Window window = ReadWindow(step, step.OperandType(1).shape);
  const ElementType type = step.ResultType().element;
  const int64_t count = ElementCount(shape), sources = ElementCount(step.OperandType(1).shape);
  Value* initial = step.Cast(step.Scalar(2), type);
  if (count == 0 || sources == 0) return {step.Expand(initial, shape)};
  const std::optional<SimpleReducer> reducer = SimpleReducerOf(step, 1);
  if (!reducer || type == kBool)
    Fail(ErrorKind::kUnsupported, "it can scatter only numbers, with add, multiply, maximum or minimum");

  Value* spare = step.Integer(count);
  const auto select = [&](const Values& a, const Values& b) {
    const Values prefers = step.Apply(0, {a[0], b[0]});
    Require(prefers.size() == 1, "its region must return one bool");
    Value* keeps = step.Make("Or", {step.Make("Equal", {b[1], spare}),
                                    step.Make("And", {step.Make("Less", {a[1], spare}), prefers[0]})});
    return Values{step.Where(keeps, a[0], b[0]), step.Where(keeps, a[1], b[1])};
  };
  Value* operand = step.Whole(0);
  Value* places = FoldWindows(step, {operand, step.Reshape(step.Positions(count), shape)},
                              {step.Like(0, operand), spare}, window, select)[1];
  Value* result = step.Make("ScatterND",
                            {step.Expand(initial, {count + 1}), step.Reshape(places, {sources, 1}),
                             step.Reshape(step.Cast(step.Whole(1), type), {sources})},
                            {{"reduction", std::string(reducer->scatter)}});
  return {step.Reshape(step.Slice(result, 0, 0, count), shape)};
}

constexpr Rule kReductionRules[] = {
    {"stablehlo.reduce", Rule::kAny, Rule::Form::kWhole, Reduce},
    {"stablehlo.reduce_window", Rule::kAny, Rule::Form::kWhole, ReduceWindow},
    {"stablehlo.select_and_scatter", 3, Rule::Form::kWhole, SelectAndScatter},
};

}  // namespace

Rules ReductionRules() { return kReductionRules; }

}  // namespace tensorsan::stablehlo
