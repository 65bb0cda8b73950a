#include "formats/tensorflow/files/graph_def.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "formats/onnx/refusals.h"
#include "formats/tensorflow/files/nodes.h"
#include "formats/tensorflow/files/tensors.h"
#include "formats/text.h"

namespace tensorsan::tf {
namespace {

// Within a function, a result goes by the name of its group. Most operators have only one group.
int FirstOfGroup(std::string_view op, std::string_view group) {
  constexpr auto kGroups = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"FusedBatchNorm", "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"},
      {"TopK", "values indices"},
      {"Unique", "y idx count"},
      {"TensorListPopBack", "output_handle tensor"},
      {"TensorListConcat", "tensor lengths"},
      {"TensorArrayConcat", "value lengths"},
      {"TensorArrayV3", "handle flow"},
      {"NonMaxSuppressionV4", "selected_indices valid_outputs"},
      {"NonMaxSuppressionV5", "selected_indices selected_scores valid_outputs"},
      {"SoftmaxCrossEntropy", "loss backprop"},
      {"SparseSoftmaxCrossEntropy", "loss backprop"},
      {"AnonymousIteratorV2", "handle deleter"},
  });
  for (const auto& [start, groups] : kGroups) {
    if (!op.starts_with(start)) continue;
    const std::vector<std::string_view> names = SplitAt(groups, ' ');
    return static_cast<int>(std::ranges::find(names, group) - names.begin());
  }
  return 0;
}

// "node", "node:1", or "node:group:1".
Edge Resolve(std::string_view tensor, const Function& function,
             const std::unordered_map<std::string_view, int>& numbers) {
  const std::vector<std::string_view> parts = SplitAt(tensor, ':');
  const auto node = numbers.find(parts[0]);
  uint16_t position = 0;
  const std::string_view digits = parts.size() > 1 ? parts.back() : "0";
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), position);
  if (node == numbers.end() || parts.size() > 3 || problem != std::errc() ||
      end != digits.data() + digits.size())
    Fail(ErrorKind::kInvalid, "the tensor {} is undefined: no node has that name", Quoted(tensor));
  return {node->second,
          position + (parts.size() == 3 ? FirstOfGroup(function.steps[node->second].op, parts[1]) : 0)};
}

Step Argument(std::string_view name, size_t index) {
  return {.op = std::string(kArgument),
          .origin = {.kind = Origin::Kind::kInput, .name = std::string(name)},
          .attributes = {{"index", static_cast<int64_t>(index)}}};
}

std::optional<Port> PortOf(const Step& step, const Function& graph) {
  const bool has_default = step.op == "PlaceholderWithDefault" && step.inputs.size() == 1;
  if (!has_default && step.op != "Placeholder" && step.op != "PlaceholderV2") return std::nullopt;
  Port port{step.origin.name,
            {ElementTypeNumbered(step.Attribute("dtype", int64_t{0})).value_or(ElementType::kUnknown)}};
  if (const Shape shape = step.Attribute("shape", Shape{INT64_MIN}); shape != Shape{INT64_MIN}) {
    port.declared.shape = DimsOf(shape);
  } else if (!step.hints.empty() && step.hints[0]) {
    port.declared.shape = DimsOf(*step.hints[0]);
  }
  if (!has_default) return port;
  const Step& source = graph.steps[step.inputs[0].step];
  if (source.op == "Const" && source.Attribute("fills", Shape()).empty())
    port.default_value = source.Attribute("value", Tensor());
  const Tensor& value = port.default_value;
  return value && !Conflict(port.declared, TensorType::Of(value.element(), value.shape()))
             ? std::optional(port)
             : std::nullopt;
}

// Whatever reads one of these tensors reads the next input instead.
void Feed(Program& program, const std::vector<std::pair<Port, Edge>>& fed) {
  Function& main = program.main;
  std::map<std::pair<int, int>, int> arguments;
  for (const auto& [port, edge] : fed) {
    if (!port.declared) {
      throw Error(ErrorKind::kUnsupported,
                  Format("the input {} is not a tensor of a type that is supported", Quoted(port.name)),
                  "export the model with dense tensors of real numbers, bools or text as its inputs");
    }
    arguments[{edge.step, edge.result}] = static_cast<int>(main.steps.size());
    main.steps.push_back(Argument(port.name, program.inputs.size()));
    program.inputs.push_back(port);
  }
  const auto redirect = [&](Edge& edge) {
    if (const auto found = arguments.find({edge.step, edge.result}); found != arguments.end())
      edge = {found->second, 0};
  };
  std::ranges::for_each(main.outputs, redirect);
  for (Step& step : main.steps) {
    std::ranges::for_each(step.inputs, redirect);
    std::erase_if(step.after, [&](int earlier) { return arguments.contains({earlier, 0}); });
  }
}

}  // namespace

GraphDef::GraphDef(std::string_view message, std::shared_ptr<const MappedFile> file, SourceLines lines)
    : file_(std::move(file)), lines_(std::move(lines)) {
  lines_.Add(FieldNumbered(message, 5));
  for (const std::string_view library : FieldsNumbered(message, 2)) {
    for (const std::string_view function : FieldsNumbered(library, 1))
      library_[FieldNumbered(FieldNumbered(function, 1), 1)] = function;
  }
  AddNodes(FieldsNumbered(message, 1), graph_, numbers_);
}

void GraphDef::AddNodes(const std::vector<std::string_view>& messages, Function& function,
                        Numbers& numbers) const {
  onnx::CheckNodeCount(std::ssize(messages));
  const size_t first = function.steps.size();
  std::vector<std::vector<std::string_view>> inputs;
  for (const std::string_view message : messages) {
    NodeDef node = ParseNode(message, file_);
    Require(numbers.emplace(node.name, function.steps.size()).second, "two nodes have the name {}",
            Quoted(node.name));
    Step& step = function.steps.emplace_back(std::move(node.step));
    if (step.origin.kind == Origin::Kind::kNode) {
      step.origin.source = lines_.Find(node.name, function.name);
      if (step.origin.source.empty())
        step.origin.source = lines_.Find(node.original_name, node.original_function);
    }
    if (!step.origin.op.empty() && library_.contains(step.origin.op)) {
      step.op = "_Call";
      step.callees = {step.origin.op};
    }
    inputs.push_back(std::move(node.inputs));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    Step& step = function.steps[first + i];
    try {
      for (const std::string_view input : inputs[i]) {
        if (input.starts_with('^')) {
          step.after.push_back(Resolve(input.substr(1), function, numbers).step);
        } else {
          step.inputs.push_back(Resolve(input, function, numbers));
        }
      }
    } catch (const Error& error) {
      throw error.Within(Format("node {}", Quoted(step.origin.name)));
    }
  }
}

Function GraphDef::ParseFunction(std::string_view name, std::string_view message) const {
  Function function{std::string(name)};
  Numbers numbers;
  const std::string_view signature = FieldNumbered(message, 1);
  for (const std::string_view argument : FieldsNumbered(signature, 2)) {
    numbers[FieldNumbered(argument, 1)] = static_cast<int>(function.steps.size());
    function.steps.push_back(Argument(FieldNumbered(argument, 1), function.steps.size()));
  }
  AddNodes(FieldsNumbered(message, 3), function, numbers);
  std::unordered_map<std::string_view, std::string_view> returned;
  for (const std::string_view entry : FieldsNumbered(message, 4)) returned.insert(ParseEntry(entry));
  for (const std::string_view result : FieldsNumbered(signature, 3))
    function.outputs.push_back(Resolve(returned[FieldNumbered(result, 1)], function, numbers));
  for (const std::string_view entry : FieldsNumbered(message, 6))
    function.effects.push_back(Resolve(ParseEntry(entry).second, function, numbers).step);
  return function;
}

Edge GraphDef::Find(std::string_view tensor) const { return Resolve(tensor, graph_, numbers_); }

const Function& GraphDef::FindFunction(const std::string& name) {
  if (const auto parsed = functions_.find(name); parsed != functions_.end()) return parsed->second;
  const auto message = library_.find(name);
  Require(message != library_.end(), "the function {} is not in the library", Quoted(name));
  try {
    return functions_.emplace(name, ParseFunction(name, message->second)).first->second;
  } catch (const Error& error) {
    throw error.Within(Format("function {}", Quoted(name)));
  }
}

Program GraphDef::Extract(const std::vector<std::pair<Port, Edge>>& fed,
                          const std::vector<std::pair<std::string, Edge>>& fetched,
                          const std::vector<int>& effects) {
  Program program{
      .main = graph_,
      .find_function = [this](const std::string& name) -> const Function& { return FindFunction(name); },
      .remedy = "export the model without that step; docs/tensorflow.md lists the operators"};
  for (const auto& [name, edge] : fetched) {
    program.outputs.push_back(name);
    program.main.outputs.push_back(edge);
  }
  program.main.effects = effects;
  Feed(program, fed);
  std::vector<int> needed = Schedule(program.main);
  std::ranges::sort(needed);
  std::vector<std::pair<Port, Edge>> placeholders;
  for (const int step : needed) {
    if (std::optional<Port> port = PortOf(program.main.steps[step], program.main))
      placeholders.emplace_back(*std::move(port), Edge{step});
  }
  Feed(program, placeholders);
  return program;
}

}  // namespace tensorsan::tf
