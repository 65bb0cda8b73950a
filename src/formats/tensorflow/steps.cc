#include "formats/tensorflow/steps.h"

#include <algorithm>

#include "formats/tensorflow/control_flow.h"

namespace tensorsan::tf {
namespace {

bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

bool IsCall(std::string_view op) {
  return IsOneOf(op, {"PartitionedCall", "StatefulPartitionedCall", "_Call"});
}
bool IsWhile(std::string_view op) { return IsOneOf(op, {"While", "StatelessWhile"}); }
bool IsIf(std::string_view op) { return IsOneOf(op, {"If", "StatelessIf"}); }

// These treat the two parts of complex numbers alike.
bool OnlyMoves(std::string_view op) {
  return IsOneOf(op, {"Reshape", "Squeeze", "ExpandDims", "Transpose", "StridedSlice", "Slice", "GatherV2",
                      "Gather", "Pad", "Tile", "ReverseV2", "EnsureShape"});
}

Item ResultOf(const Function& function, const std::vector<Items>& results, const Edge& edge) {
  if (edge.step == Edge::kOmitted) return {};
  const Origin& origin = function.steps[edge.step].origin;
  if (static_cast<size_t>(edge.result) >= results[edge.step].size())
    Fail(ErrorKind::kUnsupported, "the result {} of node {} ({}) is not there, or is not supported",
         edge.result, Quoted(origin.name), Printable(origin.op));
  return results[edge.step][edge.result];
}

// A hint costs a node, so it is taken only where even the rank is not known.
Value* Refined(Lowering& c, Value* value, const Shape& hint) {
  Values sizes = {c.Integers({})};
  for (int64_t axis = 0; axis < std::ssize(hint); ++axis)
    sizes.push_back(hint[axis] >= 0 ? c.Integers({hint[axis]}) : c.Size(value, axis));
  return c.Reshape(value, c.Join(sizes));
}

void NameResults(const Step& step, const Frame& frame, const Items& results, size_t first_new_value) {
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [value, owner] = results[i].tensor;
    if (value == nullptr || owner != &frame.region || value->id() < first_new_value ||
        value->producer() == nullptr)
      continue;
    if (!value->name.empty() || (step.names && i >= step.names->size())) continue;
    value->name = step.names ? (*step.names)[i]
                  : i == 0   ? step.origin.name
                             : Format("{}:{}", step.origin.name, i);
  }
}

}  // namespace

bool IsControlFlow(std::string_view op) {
  return IsCall(op) || IsWhile(op) || IsIf(op) || IsOneOf(op, {"Case", "StatelessCase"});
}

const std::vector<int>& StepImporter::ScheduleOf(const Function& function) {
  const auto known = schedules_.find(&function);
  return known != schedules_.end() ? known->second : schedules_[&function] = Schedule(function);
}

Items StepImporter::Run(const Function& function, const Frame& frame, const Items& arguments) {
  onnx::CheckNodeCount(count_ += 1 + std::ssize(function.steps) / 16);
  std::vector<Items> results(function.steps.size());
  std::unordered_map<int, std::shared_ptr<const Error>> failures;
  RaceSearch search(function, races_);
  for (const int number : ScheduleOf(function)) {
    const Step& step = function.steps[number];
    const size_t accesses = context_.accesses.size();
    Items inputs;
    try {
      onnx::CheckNodeCount(count_ += 1 + std::ssize(step.inputs) / 16);
      is_located_ = false;
      const Error* inherited = nullptr;
      for (const Edge& edge : step.inputs) {
        const auto failure = failures.find(edge.step);
        if (failure != failures.end()) inherited = failure->second.get();
        inputs.push_back(failure != failures.end() ? Item() : ResultOf(function, results, edge));
      }
      is_located_ = inherited != nullptr;
      if (is_located_) throw Error(*inherited);
      if (step.op == kArgument) {
        const auto index = static_cast<size_t>(step.Attribute("index", int64_t{0}));
        Require(index < arguments.size(), "its function is called with too few inputs");
        results[number] = {arguments[index]};
      } else {
        results[number] = Import(step, frame, inputs);
      }
      search.Note(number, std::span(context_.accesses).subspan(accesses));
    } catch (const Error& error) {
      const std::string node = Format("node {} ({})", Quoted(step.origin.name),
                                      Printable(step.origin.op.empty() ? step.op : step.origin.op));
      const std::string_view help =
          error.kind() == ErrorKind::kUnsupported ? context_.program.remedy : std::string_view();
      const auto located =
          std::make_shared<Error>(std::exchange(is_located_, true) ? error : error.Within(node, help));
      if (!tolerates_ || error.kind() == ErrorKind::kLimit) throw Error(*located);
      failures[number] = located;
      for (const Item& input : inputs) {
        if (input.variable != nullptr) input.variable->failure = located;
      }
    }
  }
  is_located_ = false;
  Items outputs;
  for (const Edge& edge : function.outputs)
    outputs.push_back(failures.contains(edge.step) ? Item() : ResultOf(function, results, edge));
  return outputs;
}

Items StepImporter::Call(const Step& caller, size_t callee, const Frame& frame, const Items& arguments) {
  Require(callee < caller.callees.size(), "it names too few functions");
  const std::string& source = caller.origin.source.empty() ? frame.source : caller.origin.source;
  const Frame inside{frame.region, frame.state, frame.depth.InCall(), source};
  return Run(context_.program.find_function(caller.callees[callee]), inside, arguments);
}

Items StepImporter::Import(const Step& step, const Frame& frame, const Items& inputs) {
  if (IsCall(step.op)) return Call(step, 0, frame, inputs);
  const size_t first_new_value = frame.region.graph().value_id_limit();
  Items results;
  if (IsControlFlow(step.op)) {
    results = ImportControlFlow(step, frame, inputs);
  } else if (OnlyMoves(step.op) && !inputs.empty() && inputs[0].imaginary.value != nullptr) {
    const auto moved = [&](const Held& part) {
      Items operands = inputs;
      operands[0] = {part};
      return Lower(step, frame, operands).at(0).tensor;
    };
    results = {{.tensor = moved(inputs[0].tensor), .imaginary = moved(inputs[0].imaginary)}};
  } else {
    results = Lower(step, frame, inputs);
  }
  for (size_t i = 0; i < std::min(results.size(), step.hints.size()); ++i) {
    Held& tensor = results[i].tensor;
    if (tensor.value == nullptr || tensor.value->type.shape || !step.hints[i]) continue;
    Lowering c(context_, frame, step, {});
    tensor = frame.Hold(Refined(c, frame.Reach(tensor), *step.hints[i]));
  }
  NameResults(step, frame, results, first_new_value);
  onnx::CheckNodeCount(count_ +=
                       static_cast<int64_t>(frame.region.graph().value_id_limit() - first_new_value) / 8);
  return results;
}

Items StepImporter::ImportControlFlow(const Step& step, const Frame& frame, const Items& inputs) {
  Lowering c(context_, frame, step, inputs);
  if (IsWhile(step.op)) {
    return BuildWhile(
        c, inputs,
        [&](const Frame& inside, const Items& arguments) { return Call(step, 0, inside, arguments); },
        [&](const Frame& inside, const Items& arguments) { return Call(step, 1, inside, arguments); });
  }
  Value* chooser = c.In(0);
  const Items arguments(inputs.begin() + 1, inputs.end());
  if (IsIf(step.op)) {
    return BuildIf(c, Truth(c, chooser), [&](const Frame& inside, bool holds) {
      return Call(step, holds ? 0 : 1, inside, arguments);
    });
  }
  return BuildSwitch(
      c, c.Scalar(c.Wide(chooser)), std::ssize(step.callees),
      [&](const Frame& inside, int64_t branch) { return Call(step, branch, inside, arguments); });
}

Items StepImporter::Lower(const Step& step, const Frame& frame, const Items& inputs) {
  const Rule* rule = FindRule(step.op);
  if (rule == nullptr)
    throw Error(ErrorKind::kUnsupported, "the operator is not supported", context_.program.remedy);
  try {
    Lowering c(context_, frame, step, inputs);
    Items results = Apply(*rule, c);
    c.Finish();
    return results;
  } catch (const NeedsConstant& need) {
    return Specialize(step, frame, inputs, need);
  }
}

// A branch for each value that suits the other inputs.
Items StepImporter::Specialize(const Step& step, const Frame& frame, const Items& inputs,
                               const NeedsConstant& need) {
  const auto lower = [&](const Frame& inside, const Tensor& candidate) {
    Items fixed = inputs;
    fixed[need.input] = {inside.Hold(Lowering(context_, inside, step, {}).Constant(candidate))};
    return Lower(step, inside, fixed);
  };
  std::vector<Tensor> fitting;
  for (const Tensor& candidate : need.candidates) {
    try {
      lower(frame, candidate);  // Nothing reads these nodes, so they go again.
      fitting.push_back(candidate);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kShape && error.kind() != ErrorKind::kInvalid) throw;
    }
  }
  Require(!fitting.empty(), "no value of its input {} suits the others", need.input);
  Lowering c(context_, frame, step, inputs);
  Value *given = c.Sizes(need.input), *index = c.Integer(-1);
  for (int64_t i = 0; i < std::ssize(fitting); ++i) {
    Value* differs = c.Any(c.Make("Not", {c.Make("Equal", {given, c.Constant(fitting[i])})}));
    index = c.Make("Where", {differs, index, c.Integer(i)});
  }
  index = c.Guarded(index, c.Make("Less", {index, c.Integer(0)}),
                    {.kind = Guard::Kind::kShape,
                     .stops = true,
                     .message = "is given axes that do not suit its other inputs",
                     .help = "give axes within the rank"});
  // A last branch for no match keeps the choice, and with it the check, even if only one value fits.
  return BuildSwitch(c, index, std::max<int64_t>(std::ssize(fitting), 2),
                     [&](const Frame& inside, int64_t branch) {
                       return lower(inside, fitting[std::min<size_t>(branch, fitting.size() - 1)]);
                     });
}

}  // namespace tensorsan::tf
