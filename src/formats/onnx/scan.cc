#include "formats/onnx/scan.h"

#include "base/function_ref.h"
#include "formats/onnx/composer.h"
#include "ops/control_flow.h"
#include "ops/rules.h"

namespace tensorsan::onnx {
namespace {

Values Joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Gets the states, a row of each sequence, and the captures. Gives the states and the rows to stack.
using Trip = FunctionRef<Values(Graph&, Builder&, const Values& arguments)>;

Values MakeLoop(Builder& builder, const Values& states, const Values& sequences,
                const std::vector<int64_t>& axes, const Values& captured, Trip trip) {
  Composer outer(builder);
  Values sizes;
  for (size_t i = 0; i < sequences.size(); ++i) sizes.push_back(outer.Size(sequences[i], axes[i]));
  // With the longest as the count, a shorter one is an index out of bounds.
  Value* count = outer.Scalar(sizes.size() > 1 ? outer.Make("Max", sizes) : sizes[0]);

  Regions regions;
  Graph& graph = *regions.emplace_back(std::make_unique<Graph>());
  Builder inside(graph, count->producer()->origins);
  Composer inner(inside);
  Value* position = graph.AddArgument("position", TensorType::Of(ElementType::kI64, {}));
  Value* going = graph.AddArgument("going", TensorType::Of(ElementType::kBool, {}));
  Values arguments;
  for (const Value* state : states)
    arguments.push_back(graph.AddArgument(state->name, {state->type.element}));
  for (size_t i = 0; i < sequences.size(); ++i) {
    Value* sequence = graph.AddCapture(sequences[i]->name, sequences[i]->type);
    arguments.push_back(inner.Make("Gather", {sequence, position}, {{"axis", axes[i]}}));
  }
  for (const Value* value : captured) arguments.push_back(graph.AddCapture(value->name, value->type));
  const Values results = trip(graph, inside, arguments);
  graph.SetOutputs(Joined({going}, results));
  Value* always = outer.Constant(Tensor::Scalar(true));
  const Values operands = Joined(Joined(Joined({count, always}, states), sequences), captured);
  return builder.MakeNode(Loop(), operands, results.size(), std::move(regions))->results();
}

Value* Reversed(Composer& c, Value* value, int64_t axis) {
  return c.Slice(value, axis, c.Integers({-1}), nullptr, -1);
}

}  // namespace

Scan::Scan(const Draft& draft, int64_t opset) : is_batched_(opset < 9) {
  AttributeVisitor attributes = AttributeVisitor::Reader(draft.attributes);
  Values all = draft.operands;
  if (is_batched_ && !all.empty()) {
    lengths_ = all.front();
    all.erase(all.begin());
  }
  int64_t count = 0;
  attributes.Required("num_scan_inputs", count);
  Require(count > 0 && count <= std::ssize(all), "'num_scan_inputs' is {}, and it has {} to scan or carry",
          count, Counted(std::ssize(all), "input"));
  Require(std::ranges::count(all, nullptr) == 0, "a state or a sequence may not be omitted");
  operands_ = {Values(all.begin(), all.end() - count), Values(all.end() - count, all.end())};
  Require(draft.result_count >= operands_.states.size(), "it has fewer outputs than states");

  const auto list = [&](std::string_view name, size_t length) {
    std::vector<int64_t> values(length);
    attributes(name, values);
    Require(values.size() == length, "the attribute '{}' has {} values, not {}", name, values.size(), length);
    return values;
  };
  inputs_.resize(count);
  outputs_.resize(draft.result_count - operands_.states.size());
  const auto read = [&](std::vector<Direction>& directions, std::string_view reverses,
                        std::string_view axes) {
    for (size_t i = 0; const int64_t reverse : list(reverses, directions.size()))
      directions[i++].reverse = reverse != 0;
    if (is_batched_) return;
    for (size_t i = 0; const int64_t axis : list(axes, directions.size())) directions[i++].axis = axis;
  };
  read(inputs_, is_batched_ ? "directions" : "scan_input_directions", "scan_input_axes");
  if (!is_batched_) read(outputs_, "scan_output_directions", "scan_output_axes");
  attributes.RejectLeftovers();
}

std::vector<TensorType> Scan::ArgumentTypes() const {
  std::vector<TensorType> types;
  const auto add = [&](const Value* value, const Direction* scanned) {
    TensorType& type = types.emplace_back(TensorType{value->type.element, value->type.shape});
    const auto drop = [&](int64_t axis) {
      type.shape->erase(type.shape->begin() + NormalizeAxis(axis, type.rank()));
    };
    if (type.shape && is_batched_) drop(0);
    if (type.shape && scanned != nullptr) drop(scanned->axis);
    if (type.shape && scanned == nullptr) type.shape = UnknownDims(type.rank());
  };
  for (const Value* state : operands_.states) add(state, nullptr);
  for (size_t i = 0; i < inputs_.size(); ++i) add(operands_.sequences[i], &inputs_[i]);
  return types;
}

Values Scan::BuildOne(Builder& builder, const Graph& body, Operands operands, Value* length) const {
  Composer c(builder);
  Value* full_length = length != nullptr ? c.Size(operands.sequences[0], 0) : nullptr;
  std::vector<int64_t> axes;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Value*& sequence = operands.sequences[i];
    axes.push_back(inputs_[i].axis);
    if (length != nullptr) sequence = c.Make("Gather", {sequence, c.Positions(length)});
    if (inputs_[i].reverse) sequence = Reversed(c, sequence, axes[i]);
  }
  Values results = MakeLoop(builder, operands.states, operands.sequences, axes, operands.captured,
                            [&](Graph& graph, Builder& /*inside*/, const Values& arguments) {
                              return graph.InsertBody(nullptr, body, arguments);
                            });
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Value*& stack = results[operands.states.size() + i];
    if (outputs_[i].reverse) stack = Reversed(c, stack, 0);
    if (length != nullptr) {
      Value* pads = c.Join({c.Integers({0}), c.Make("Sub", {full_length, c.Size(stack, 0)})});
      stack = c.Make("Pad", {stack, pads, nullptr, c.Integers({0})});
    }
    if (outputs_[i].axis == 0) continue;
    if (!stack->type.shape)
      Fail(ErrorKind::kUnsupported, "with 'scan_output_axes', the rows' rank must be known before a run");
    std::vector<int64_t> order = AllAxes(stack->type.rank());
    std::rotate(order.begin(), order.begin() + 1,
                order.begin() + NormalizeAxis(outputs_[i].axis, std::ssize(order)) + 1);
    stack = c.Transpose(stack, order);
  }
  return results;
}

Values Scan::Build(Builder& builder, const Graph& body, const Values& captured) const {
  const size_t states = operands_.states.size();
  Require(body.outputs().size() == states + outputs_.size(), "its subgraph gives {} outputs, not {}",
          body.outputs().size(), states + outputs_.size());
  if (!is_batched_)
    return BuildOne(builder, body, {operands_.states, operands_.sequences, captured}, nullptr);
  Values batched = Joined(operands_.states, operands_.sequences);
  if (lengths_ != nullptr) batched.push_back(lengths_);
  return MakeLoop(builder, {}, batched, std::vector<int64_t>(batched.size()), captured,
                  [&](Graph& /*graph*/, Builder& inside, const Values& arguments) {
                    const auto sequences = arguments.begin() + states, rest = sequences + inputs_.size();
                    const Operands sample{Values(arguments.begin(), sequences), Values(sequences, rest),
                                          Values(arguments.end() - captured.size(), arguments.end())};
                    return BuildOne(inside, body, sample, lengths_ != nullptr ? *rest : nullptr);
                  });
}

}  // namespace tensorsan::onnx
