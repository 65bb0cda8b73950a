#include "formats/tensorflow/importer.h"

#include <ranges>

#include "formats/tensorflow/steps.h"
#include "formats/tensorflow/survey.h"
#include "formats/tensorflow/variables.h"
#include "formats/unique_names.h"
#include "ir/inference.h"
#include "ops/evaluator.h"
#include "tensor/strings.h"

namespace tensorsan::tf {
namespace {

// Rules leave behind what they turned out not to need.
void EraseUnused(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  for (Node* node : nodes | std::views::reverse) {
    if (node->IsUnused()) {
      graph.Erase(node);
      continue;
    }
    for (const auto& region : node->regions()) EraseUnused(*region);
    if (!node->regions().empty()) node->RemoveUnusedCaptures();
  }
}

// Before any write. Nothing can see the zeros of a variable that has none: reading it is a fault.
Tensor FirstValue(const Variable& variable) {
  if (variable.initial) return variable.initial;
  Shape shape;
  for (const Dim& size : variable.type.shape.value_or(Dims()))
    shape.push_back(size.is_constant() ? size.constant() : 0);
  return Tensor::Zeros(variable.type.element, shape);
}

class Importer {
 public:
  explicit Importer(const Program& program)
      : program_(program), context_{program, resources_}, steps_(context_) {}

  Model ImportModel() {
    Survey(program_);
    steps_.Tolerate(true);
    for (const Function& initializer : program_.initializers) Initialize(initializer);
    steps_.Tolerate(false);
    const size_t races_in_initializers = steps_.races().size();

    Model model{.inputs = program_.inputs, .graph = std::make_unique<Graph>()};
    Region region(*model.graph);
    State state;
    const Frame frame{region, state};
    resources_.Restart(region);
    Items arguments;
    for (const Port& input : model.inputs)
      arguments.push_back({frame.Hold(model.graph->AddArgument(input.name, input.declared))});
    Values outputs = TensorsOf(steps_.Run(program_.main, frame, arguments), frame);
    for (size_t i = 0; i < outputs.size(); ++i)
      model.outputs.push_back({program_.outputs[i], {outputs[i]->type.element, outputs[i]->type.shape}});
    AddState(model, frame, outputs);
    Require(!outputs.empty(), "it has no outputs");
    if (Value* assertions = Assertions(resources_, frame)) {
      Builder builder(*model.graph, assertions->producer()->origins);
      outputs[0] = builder.Make(Guard(), {outputs[0], assertions});
    }
    model.graph->SetOutputs(outputs);
    FreezeOtherVariables(*model.graph, model.inputs.size());
    EraseUnused(*model.graph);
    InferTypes(*model.graph);
    model.races.assign(steps_.races().begin() + static_cast<int64_t>(races_in_initializers),
                       steps_.races().end());
    return model;
  }

 private:
  Values TensorsOf(const Items& items, const Frame& frame) {
    Values tensors;
    for (size_t i = 0; i < items.size(); ++i) {
      const Step step{.origin = {.name = program_.outputs[i], .op = "Identity"}};
      try {
        tensors.push_back(Lowering(context_, frame, step, {items[i]}).In(0));
      } catch (const Error& error) {
        throw Error(ErrorKind::kUnsupported,
                    Format("the output {} is not a tensor of real numbers: {}", Quoted(step.origin.name),
                           error.message()),
                    "export the model with tensors as its outputs");
      }
    }
    return tensors;
  }

  void Initialize(const Function& function) {
    Graph graph;
    Region region(graph);
    State state;
    resources_.Restart(region);
    steps_.Run(function, {region, state}, {});
    std::vector<Variable*> computed;
    Values outputs;
    std::vector<std::pair<Variable*, Tensor>> values;
    for (const auto& [number, item] : state) {
      Variable& variable = resources_.variables()[number];
      if (variable.is_local || item.tensor.value == nullptr) continue;
      if (const Node* constant = item.tensor.value->ProducerIf<Constant>()) {
        values.emplace_back(&variable, constant->As<Constant>()->value);
      } else {
        computed.push_back(&variable);
        outputs.push_back(item.tensor.value);
      }
    }
    if (!computed.empty()) {
      graph.SetOutputs(outputs);
      FreezeOtherVariables(graph, 0);
      EraseUnused(graph);
      const std::vector<Tensor> results = EvaluateGraph(graph, {});
      for (size_t i = 0; i < computed.size(); ++i)
        values.emplace_back(computed[i], OwningStrings(results[i]));
    }
    for (const auto& [variable, value] : values) {
      const TensorType actual = TensorType::Of(value.element(), value.shape());
      Require(!Conflict(variable->type, actual), "the variable {} is {}, but its stored value is {}",
              Quoted(variable->name), Describe(variable->type), Describe(value));
      variable->initial = value;
      if (!variable->type.shape) variable->type.shape = DimsOf(Shape(value.rank(), -1));
    }
  }

  void AddState(Model& model, const Frame& frame, Values& outputs) {
    UniqueNames names;
    for (const auto* ports : {&model.inputs, &model.outputs}) {
      for (const Port& port : *ports) names.Claim(port.name);
    }
    std::unordered_map<const Value*, Variable*> written;
    for (const auto& [number, item] : frame.state) {
      Variable& variable = resources_.variables()[number];
      if (variable.is_local) continue;
      if (variable.keys != nullptr)
        Fail(ErrorKind::kUnsupported, "it fills the table {} during a run", Quoted(variable.name));
      written[resources_.ValueOf(variable, {}).tensor.value] = &variable;
    }
    for (Variable& variable : resources_.variables()) {
      if (variable.is_input && variable.argument != nullptr) written[variable.argument] = &variable;
    }
    for (Value* argument : model.graph->arguments()) {
      const auto found = written.find(argument);
      if (found == written.end()) continue;
      Variable& variable = *found->second;
      argument->name = names.Claim(variable.name);
      variable.argument = nullptr;
      model.inputs.push_back(
          {argument->name, variable.type, variable.is_input ? Tensor() : FirstValue(variable)});
      if (variable.is_input) continue;
      Value* last = frame.Reach(frame.state.at(variable.number).tensor);
      if (Conflict(variable.type, last->type)) {
        throw Error(ErrorKind::kUnsupported,
                    Format("the variable {} of {} is given {}", Quoted(variable.name),
                           Describe(variable.type), Describe(last->type)),
                    "declare the variable with None for the sizes that change");
      }
      model.outputs.push_back({.name = names.Claim(Format("{}.next", argument->name)),
                               .declared = variable.type,
                               .feeds = argument->name});
      outputs.push_back(last);
    }
  }

  void FreezeOtherVariables(Graph& graph, size_t kept) {
    std::unordered_map<const Value*, const Variable*> frozen;
    for (const Variable& variable : resources_.variables()) frozen[variable.argument] = &variable;
    const std::vector<Node*> nodes = graph.nodes();
    for (size_t i = graph.arguments().size(); i-- > 0 && graph.arguments().size() > kept;) {
      const auto found = frozen.find(graph.arguments()[i]);
      if (found == frozen.end()) continue;
      const Variable& variable = *found->second;
      const auto origin =
          std::make_shared<Origin>(Origin{.kind = Origin::Kind::kWeight, .name = variable.name});
      Value* weight =
          Builder(graph, {origin}, nodes.empty() ? nullptr : nodes[0]).MakeConstant(FirstValue(variable));
      weight->name = variable.name;
      graph.ReplaceUses(graph.arguments()[i], weight);
      graph.RemoveArgument(i);
    }
  }

  const Program& program_;
  Resources resources_;
  Context context_;
  StepImporter steps_;
};

}  // namespace

Model Import(const Program& program) { return Importer(program).ImportModel(); }

}  // namespace tensorsan::tf
