#include "session/diff_reference.h"

#include <algorithm>
#include <cctype>

#include "ops/cast.h"
#include "ops/control_flow.h"
#include "ops/quantized_products.h"
#include "ops/views.h"
#include "session/diff_distance.h"

namespace tensorsan {
namespace {

// "/layer.0/Add:0" and "_layer_0_Add_0" are both "layer_0_Add_0".
std::string WithoutPunctuation(std::string_view name) {
  std::string plain;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) {
      plain += static_cast<char>(c);
    } else if (!plain.empty() && plain.back() != '_') {
      plain += '_';
    }
  }
  return plain;
}

}  // namespace

void FlatView::Add(const Graph& graph) {
  for (const Node* node : graph.nodes()) {
    nodes_.insert(node);
    for (const Value* result : node->results()) noise_ = std::max(noise_, NoiseOf(result->type.element));
    for (size_t region = 0; region < node->regions().size(); ++region) {
      const Graph& inner = node->region(region);
      if (node->As<If>() == nullptr) {
        noise_ = std::max(noise_, FlatView(inner).noise());
        continue;
      }
      for (size_t i = 0; i < inner.capture_count(); ++i) {
        captured_[inner.captures()[i]] = Resolve(node->operand(node->FirstCapture(region) + i));
      }
      Add(inner);
    }
  }
}

const Value* FlatView::Resolve(const Value* value) const {
  const auto found = captured_.find(value);
  return found != captured_.end() ? found->second : value;
}

bool OnlyRecodes(const Node& node) {
  if (node.IsOneOf<Identity, QuantizeLinear, DequantizeLinear>()) return true;
  return node.IsOneOf<Cast, CastLike>() && IsFloat(node.operand(0)->type.element) &&
         IsFloat(node.result()->type.element);
}

bool MultipliesCodes(const Node& node) { return node.IsOneOf<MatMulInteger, ConvInteger, MatMulNBits>(); }

References::References(const Session& session, const std::vector<Tensor>& inputs) {
  const Model& model = session.model();
  const FlatView view(*model.graph);
  noise_ = view.noise();
  std::unordered_map<const Value*, Reference*> by_value;
  const auto add = [&](const Value* value, const std::string& name, const Tensor& tensor) -> Reference& {
    Reference& reference = *(by_value[value] = &Add(name, tensor));
    reference.value = value;
    return reference;
  };
  const std::vector<Tensor> arguments = WithDefaults(model, inputs);
  for (size_t i = 0; i < arguments.size(); ++i) {
    inputs_.push_back(&add(model.graph->arguments()[i], model.inputs[i].name, arguments[i]));
  }
  const auto observe = [&](const Node& node, int /*depth*/, const std::vector<Tensor>& operands,
                           const std::vector<Tensor>& results) {
    if (!view.Shows(node) || node.As<Constant>() != nullptr) return;
    for (size_t i = 0; i < results.size(); ++i) {
      Reference& reference = add(node.result(i), node.result(i)->name, results[i]);
      reference.operands = operands;
      if (!node.origins.empty()) by_node_[node.origins.front()->name].push_back(&reference);
      for (size_t position = 0; position < operands.size(); ++position) {
        const Value* operand = view.Resolve(node.operand(position));
        const bool is_weight = operand != nullptr && operand->ProducerIf<Constant>() != nullptr;
        reference.weights.push_back(is_weight ? operand->name : "");
        const auto read = by_value.find(operand);
        if (read == by_value.end()) continue;
        read->second->source->readers.push_back(&reference);
        if (position == 0 && OnlyRecodes(node)) reference.source = read->second->source;
      }
    }
  };
  const std::vector<Tensor> outputs = session.Observe(inputs, observe);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Value* value = model.graph->outputs()[i];
    outputs_.push_back(by_value.contains(value) ? by_value[value]
                                                : &add(value, model.outputs[i].name, outputs[i]));
  }
}

References::References(const std::vector<NamedTensor>& dump) {
  for (const auto& [name, tensor] : dump)
    by_file_name_[WithoutPunctuation(name)].push_back(&Add(name, tensor));
}

References::List References::Named(const std::string& name) const {
  if (name.empty()) return {};
  return by_name_.contains(name) ? by_name_.at(name) : Find(by_file_name_, WithoutPunctuation(name));
}

Reference& References::Add(const std::string& name, const Tensor& tensor) {
  Reference& reference = all_.emplace_back(Reference{name, tensor, LargestMagnitude(tensor)});
  reference.source = &reference;
  by_name_[name].push_back(&reference);
  by_size_[tensor.size()].push_back(&reference);
  noise_ = std::max(noise_, NoiseOf(tensor.element()));
  return reference;
}

}  // namespace tensorsan
