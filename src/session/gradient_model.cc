#include "session/gradient_model.h"

#include <algorithm>
#include <set>

#include "base/float_flags.h"
#include "formats/onnx/writer.h"
#include "gradient/differentiate.h"
#include "ir/inference.h"
#include "passes/pipeline.h"
#include "session/draft.h"

namespace tensorsan {
namespace {

// Norms and GELU are then recognised, and their rules are cheaper and steadier than those of their parts.
constexpr int64_t kLeastOpset = 20;

bool Matches(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos || !name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  while (true) {
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
    if (star == std::string_view::npos) return name.ends_with(pattern);
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
  }
}

Value* FindResult(const Model& model, const std::string& name) {
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    if (model.outputs[i].name == name) return model.graph->outputs()[i];
  }
  for (const Node* node : model.graph->nodes()) {
    const auto found = std::ranges::find(node->results(), name, &Value::name);
    if (!name.empty() && found != node->results().end()) return *found;
  }
  throw Error(ErrorKind::kInvalid, Format("there is no output or value {}", Quoted(name)),
              "`tensorsan inspect` lists the outputs, and with --ir all values");
}

struct Variable {
  Port port;
  Value* value = nullptr;
  bool is_parameter = true;  // A pattern passes over integers, and the numbers in a formula.
};

std::vector<Variable> InputsAndWeights(const Model& model) {
  std::vector<Variable> all;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& input = model.inputs[i];
    all.push_back(
        {{input.name, input.declared}, model.graph->arguments()[i], IsFloat(input.declared.element)});
  }
  for (const Node* node : model.graph->nodes()) {
    if (node->As<Constant>() == nullptr) continue;
    const Tensor& value = node->As<Constant>()->value;
    const bool is_weight = !node->origins.empty() && node->origins[0]->kind == Origin::Kind::kWeight;
    const std::string& name =
        is_weight && node->result()->name.empty() ? node->origins[0]->name : node->result()->name;
    if (name.empty()) continue;
    all.push_back({{name, TensorType::Of(value.element(), value.shape())},
                   node->result(),
                   IsFloat(value.element()) && !IsTiny(value.element()) &&
                       (value.size() > 1 || (is_weight && value.rank() > 0))});
  }
  return all;
}

std::vector<Variable> ChooseVariables(const Model& model, const std::vector<std::string>& patterns) {
  const std::vector<Variable> all = InputsAndWeights(model);
  std::vector<Variable> chosen;
  std::set<std::string_view> taken;
  for (const std::string& pattern : patterns) {
    bool found = false;
    for (const Variable& each : all) {
      if (each.port.name != pattern && !(each.is_parameter && Matches(pattern, each.port.name))) continue;
      found = true;
      if (taken.insert(each.port.name).second) chosen.push_back(each);
    }
    if (!found) {
      throw Error(ErrorKind::kInvalid, Format("there is no input or weight {}", Quoted(pattern)),
                  "`tensorsan inspect` lists the inputs, and with --ir --brief the weights; '*' chooses all");
    }
  }
  return chosen;
}

// Until Close, the chosen weights are arguments, so that no pass folds them into others.
class OpenWeights {
 public:
  OpenWeights(Graph& graph, std::vector<Variable>& variables) : graph_(graph) {
    for (Variable& variable : variables) {
      const Node* node = variable.value->producer();
      if (node == nullptr) continue;
      weights_.push_back({node->op(), node->origins});
      Value* argument = graph.AddArgument(variable.port.name, variable.port.declared);
      graph.ReplaceUses(std::exchange(variable.value, argument), argument);
    }
  }

  void Close() {
    const std::vector<Node*> nodes = graph_.nodes();
    for (; !weights_.empty(); weights_.pop_back()) {
      Value* argument = graph_.arguments().back();
      Node* node = graph_.Insert(nodes.empty() ? nullptr : nodes[0], weights_.back().first, {}, 1);
      node->origins = weights_.back().second;
      node->result()->name = argument->name;
      graph_.ReplaceUses(argument, node->result());
      graph_.RemoveArgument(graph_.arguments().size() - 1);
    }
  }

 private:
  Graph& graph_;
  std::vector<std::pair<Op, Provenance>> weights_;
};

Port OutputFor(const Model& model, const Port& variable) {
  Port output{"grad_" + variable.name, variable.declared};
  if (std::ranges::count(model.inputs, output.name, &Port::name) > 0) {
    throw Error(ErrorKind::kInvalid,
                Format("an input has the name of the new output {}", Quoted(output.name)),
                "rename that input");
  }
  return output;
}

Model GradientModel(const Model& source, const GradientOptions& options) {
  if (options.of.empty() || options.with_respect_to.empty()) {
    throw Error(ErrorKind::kInvalid, "a gradient is of something, and with respect to something",
                "name at least one output, and at least one input or weight");
  }
  Model model = CopyWithInputs(source, InputsWithSizes(source, options.dims));
  Graph& graph = *model.graph;
  Values results;
  for (const std::string& name : options.of) results.push_back(FindResult(model, name));
  std::vector<Variable> variables = ChooseVariables(model, options.with_respect_to);
  graph.SetOutputs(results);
  model.outputs.clear();
  for (const Variable& variable : variables) model.outputs.push_back(OutputFor(model, variable.port));
  RequireWritablePorts(model);

  // Simplifying first also inlines branches, and so settles ranks that the rules need.
  const int64_t opset = std::max(model.notes.opset, kLeastOpset);
  OpenWeights weights(graph, variables);
  const std::vector<std::string> too_early = {"remove-gradient-stops"};
  Simplify(graph, {opset, too_early});
  InferTypes(graph);
  GradientRequest request{.of = graph.outputs()};
  for (const Variable& variable : variables) request.with_respect_to.push_back(variable.value);
  graph.SetOutputs(Differentiate(graph, request));
  weights.Close();
  Simplify(graph, {opset});
  return model;
}

}  // namespace

GradientFile WriteGradientModel(const Model& model, const std::string& path, const GradientOptions& options) {
  const Draft draft(path);
  Model gradient;
  try {
    FaultFlagsOf([&] { gradient = GradientModel(model, options); });
  } catch (const Error& error) {
    throw model.path.empty() ? error : error.Within(Printable(model.path));
  }
  GradientFile result{.files = draft.Publish(WriteOnnxModel(gradient, draft.path(), {.compact = true}))};
  for (const Port& output : gradient.outputs) result.outputs.push_back(output.name);
  return result;
}

}  // namespace tensorsan
