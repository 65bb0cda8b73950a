#include "formats/onnx/boundary.h"

#include "formats/containers.h"
#include "formats/onnx/tensor_reader.h"

namespace tensorsan::onnx {
namespace {

using Kind = Container::Kind;

TensorType TypeOfDefault(const TypeProto& type, const Tensor& value) {
  const TensorType actual = TensorType::Of(value.element(), value.shape());
  const TensorType declared{actual.element, type.shape};
  return Conflict(declared, actual) ? actual : declared;
}

Item ItemOf(const Container& container, const Values& parts) {
  Item item{.present = container.optional ? parts.back() : nullptr};
  if (container.kind == Kind::kSequence) {
    const TensorType& type = container.item;
    item.sequence = Sequence{Sequence::Form::kHeap,
                             {parts[0], parts[1]},
                             type.element,
                             type.shape ? Ranks{type.rank(), type.rank()} : Ranks{0, kMaxRank}};
  } else {
    item.tensor = parts[0];
    if (container.kind == Kind::kMap) item.keys = parts[1];
  }
  return item;
}

// The graph decides what an output is, since declarations are often stale or missing.
Container ContainerOfOutput(const ValueInfoProto& output, const Item& item, const Values& parts) {
  Container container{.name = std::string(output.name), .optional = item.present != nullptr};
  const ElementType declared = ElementTypeNumbered(output.type.element).value_or(ElementType::kUnknown);
  container.item = {parts[0]->type ? parts[0]->type.element : declared, output.type.shape};
  if (item.sequence) container.kind = Kind::kSequence;
  if (item.keys != nullptr) {
    container.kind = Kind::kMap;
    container.key = item.keys->type.element;
  }
  if (item.columns != nullptr) {
    container.kind = Kind::kMapForEachRow;
    container.key = item.columns->element();
    container.columns = *item.columns;
  }
  return container;
}

}  // namespace

Container ContainerOf(std::string_view name, const TypeProto& type) {
  if (!type.unsupported.empty()) {
    throw Error(ErrorKind::kUnsupported, Format("it is {}, which is not supported", type.unsupported),
                "export the model with tensors, sequences of tensors, or maps of numbers or strings");
  }
  Container container{.name = std::string(name),
                      .optional = type.is_optional,
                      .item = {ElementTypeOf(type.element), type.shape}};
  if (type.is_sequence) container.kind = Kind::kSequence;
  if (type.key) {
    container.kind = Kind::kMap;
    container.key = ElementTypeOf(*type.key);
    Require(IsInteger(container.key) || container.key == ElementType::kString,
            "a map's keys must be integers or strings, not {}", container.key);
  }
  return container;
}

Boundary::Boundary(const GraphProto& graph, Model& model) : graph_(graph), model_(model) {
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const ValueInfoProto& port : *ports) names_.Claim(std::string(port.name));
  }
}

void Boundary::AddParts(Container container, std::vector<Port>& ports) {
  for (Port& part : PartsOf(std::move(container))) {
    if (part.name != part.container->name) part.name = names_.Claim(part.name);
    ports.push_back(std::move(part));
  }
}

Item Boundary::AddInput(const ValueInfoProto& input, Tensor default_value) {
  Container container{.name = std::string(input.name)};
  try {
    if (default_value) {
      container.item = TypeOfDefault(input.type, default_value);
    } else {
      container = ContainerOf(input.name, input.type);
    }
  } catch (const Error& error) {
    throw error.Within(Format("input {}", Quoted(input.name)));
  }
  const size_t first = model_.inputs.size();
  if (container.kind == Kind::kTensor && !container.optional) {
    model_.inputs.push_back({container.name, container.item, std::move(default_value)});
  } else {
    AddParts(container, model_.inputs);
  }
  Values parts;
  for (const Port& port : std::span(model_.inputs).subspan(first))
    parts.push_back(model_.graph->AddArgument(port.name, port.declared));
  return ItemOf(container, parts);
}

void Boundary::SetOutputs(const Items& items) {
  Values values;
  for (size_t i = 0; i < items.size(); ++i) {
    const ValueInfoProto& output = graph_.outputs[i];
    const std::string name(output.name);
    if (!IsContainer(items[i])) {
      const ElementType element = ElementTypeNumbered(output.type.element).value_or(ElementType::kUnknown);
      model_.outputs.push_back({name, {element, output.type.shape}});
      values.push_back(items[i].tensor);
      continue;
    }
    const Builder builder(*model_.graph,
                          {std::make_shared<Origin>(Origin{Origin::Kind::kNode, name, "Identity"})});
    const Values parts = ValuesOf(builder, {items[i]});
    const size_t first = model_.outputs.size();
    AddParts(ContainerOfOutput(output, items[i], parts), model_.outputs);
    // An empty optional's stand-in may have any shape.
    if (items[i].present != nullptr) model_.outputs[first].declared.shape.reset();
    values.insert(values.end(), parts.begin(), parts.end());
  }
  model_.graph->SetOutputs(values);
}

}  // namespace tensorsan::onnx
