#include "session/repro_cut.h"

#include <algorithm>

#include "formats/unique_names.h"
#include "ir/builder.h"
#include "ir/inference.h"

namespace tensorsan {
namespace {

// Copies nodes into a new model, and gives its ports distinct names.
class PieceBuilder {
 public:
  explicit PieceBuilder(const CutOptions& options) : options_(options) {
    piece_.model.path = "the repro";
    piece_.model.graph = std::make_unique<Graph>();
  }

  bool Has(const Value* value) const { return copies_.contains(value); }

  void AddInput(const Value* value, const Tensor& tensor, const Port* original = nullptr) {
    Port port{port_names_.Claim(NameOr(value, "input")), TensorType::Of(tensor.element(), tensor.shape())};
    if (options_.open_shapes) {
      for (Dim& dim : *port.declared.shape) dim = Dim::Unknown();
      if (original != nullptr && original->declared.shape) port.declared = original->declared;
    }
    copies_[value] = graph().AddArgument(port.name, port.declared);
    piece_.model.inputs.push_back(std::move(port));
    piece_.inputs.push_back(tensor);
  }

  void AddConstant(const Value* value, const Tensor& tensor, Provenance origins = {}) {
    const std::string name = NameOr(value, "constant");
    if (origins.empty()) origins = {std::make_shared<Origin>(Origin{Origin::Kind::kWeight, name})};
    (copies_[value] = Builder(graph(), std::move(origins)).MakeConstant(tensor))->name = value->name;
  }

  void AddNode(const Node& node) {
    Values operands;
    for (const Value* operand : node.operands())
      operands.push_back(operand != nullptr ? copies_.at(operand) : nullptr);
    const Node* copy = graph().InsertCopy(nullptr, node, operands);
    for (size_t i = 0; i < node.results().size(); ++i) copies_[node.result(i)] = copy->result(i);
  }

  void AddOutput(const Value* value, const Port* original = nullptr) {
    Port port{port_names_.Claim(original != nullptr ? original->name : NameOr(value, "output"))};
    if (options_.open_shapes && original != nullptr) port.declared = original->declared;
    piece_.model.outputs.push_back(std::move(port));
    outputs_.push_back(copies_.at(value));
  }

  Piece Finish() {
    graph().SetOutputs(outputs_);
    InferTypes(graph());
    return std::move(piece_);
  }

 private:
  static std::string NameOr(const Value* value, const char* fallback) {
    return value->name.empty() ? fallback : value->name;
  }
  Graph& graph() const { return *piece_.model.graph; }

  CutOptions options_;
  Piece piece_;
  Values outputs_;
  UniqueNames port_names_;
  std::unordered_map<const Value*, Value*> copies_;
};

// A runtime can tell the ranks of a model's outputs only if such values are constants.
bool DecidesShapes(const Value* value, const NodeSet& nodes) {
  return std::ranges::any_of(value->uses(), [&](const Use& use) {
    return nodes.contains(use.user) && use.user->op().info().shape_operands.Contains(use.operand);
  });
}

}  // namespace

Captured CaptureValues(const Session& session, const std::vector<Tensor>& inputs,
                       const std::function<bool(const Value*)>& wanted) {
  Captured captured;
  const std::vector<Tensor> arguments = WithDefaults(session.model(), inputs);
  for (size_t i = 0; i < arguments.size(); ++i)
    captured[session.model().graph->arguments()[i]] = arguments[i];
  try {
    session.Observe(inputs, [&](const Node& node, int depth, const auto& /*operands*/, const auto& results) {
      for (size_t i = 0; i < results.size(); ++i) {
        if (depth == 0 && wanted(node.result(i))) captured[node.result(i)] = results[i];
      }
    });
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
  }
  return captured;
}

Piece Cut(const Model& model, const std::vector<Tensor>& inputs, const Captured& captured,
          const NodeSet& kept, const Values& outputs, const CutOptions& options) {
  const std::vector<Node*> all = model.graph->nodes();
  std::unordered_set<const Value*> needed(outputs.begin(), outputs.end());
  NodeSet copied;
  for (auto at = all.rbegin(); at != all.rend(); ++at) {
    const Node* node = *at;
    const bool runs = kept.contains(node) || node->As<Constant>() != nullptr;
    const auto calls_for_node = [&](const Value* v) {
      return needed.contains(v) && (runs || !captured.contains(v));
    };
    if (!std::ranges::any_of(node->results(), calls_for_node)) continue;
    copied.insert(node);
    needed.insert(node->operands().begin(), node->operands().end());
  }

  PieceBuilder builder(options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* argument = model.graph->arguments()[i];
    if (!needed.contains(argument)) continue;
    if (inputs[i]) {
      builder.AddInput(argument, inputs[i], &model.inputs[i]);
    } else {
      builder.AddConstant(argument, model.inputs[i].default_value);
    }
  }
  for (const Node* node : all) {
    if (copied.contains(node)) builder.AddNode(*node);
    for (const Value* result : node->results()) {
      if (!needed.contains(result) || builder.Has(result)) continue;
      const Tensor& tensor = captured.at(result);
      if (IsInteger(tensor.element()) && DecidesShapes(result, copied)) {
        builder.AddConstant(result, tensor);
      } else {
        builder.AddInput(result, tensor);
      }
    }
  }
  const Values& originals = model.graph->outputs();
  for (const Value* output : outputs) {
    const size_t position = std::ranges::find(originals, output) - originals.begin();
    builder.AddOutput(output, position < originals.size() ? &model.outputs[position] : nullptr);
  }
  return builder.Finish();
}

Piece RegionAsPiece(const Node& owner, size_t region, const std::vector<Tensor>& arguments,
                    const CutOptions& options) {
  const Graph& graph = owner.region(region);
  const size_t own = arguments.size() - graph.capture_count();
  PieceBuilder builder(options);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Node* constant =
        i < own ? nullptr : owner.operand(owner.FirstCapture(region) + i - own)->ProducerIf<Constant>();
    if (constant != nullptr) {
      builder.AddConstant(graph.arguments()[i], arguments[i], constant->origins);
    } else {
      builder.AddInput(graph.arguments()[i], arguments[i]);
    }
  }
  for (const Node* node : graph.nodes()) builder.AddNode(*node);
  for (const Value* output : graph.outputs()) builder.AddOutput(output);
  return builder.Finish();
}

Piece WithTensors(const Model& model, const std::vector<Tensor>& inputs, const Captured& replacements) {
  PieceBuilder builder({});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* argument = model.graph->arguments()[i];
    builder.AddInput(argument, replacements.contains(argument) ? replacements.at(argument) : inputs[i]);
  }
  for (const Node* node : model.graph->nodes()) {
    if (node->As<Constant>() != nullptr && replacements.contains(node->result())) {
      builder.AddConstant(node->result(), replacements.at(node->result()), node->origins);
    } else {
      builder.AddNode(*node);
    }
  }
  for (const Value* output : model.graph->outputs()) builder.AddOutput(output);
  return builder.Finish();
}

Tensor HalfOf(const Tensor& tensor, int64_t axis, bool second) {
  const auto [outer, extent, inner] = SplitAround(tensor.shape(), axis);
  const int64_t first = second ? extent / 2 : 0;
  Shape shape = tensor.shape();
  const int64_t count = shape[axis] = second ? extent - first : extent / 2;
  Tensor half = Tensor::Uninitialized(tensor.element(), shape);
  for (int64_t i = 0; i < outer; ++i) {
    CopyElements(tensor, (i * extent + first) * inner, half, i * count * inner, count * inner);
  }
  return half;
}

}  // namespace tensorsan
