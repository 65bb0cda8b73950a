#include "serve/interface.h"

#include "formats/containers.h"

namespace tensorsan::serve {
namespace {

std::optional<Shape> OpenShape(const TensorType& type) {
  if (!type.shape) return std::nullopt;
  Shape shape;
  for (const Dim& dim : type.dims()) shape.push_back(dim.is_constant() ? dim.constant() : -1);
  return shape;
}

// What inference found, and the file's word where it found nothing.
TensorPort OutputPort(const Model& model, const WholePort& whole) {
  const TensorType& inferred = model.graph->outputs()[whole.first]->type;
  const TensorType& declared = model.outputs[whole.first].declared;
  TensorPort port{std::string(whole.name), inferred ? inferred.element : declared.element,
                  OpenShape(inferred), whole.first};
  const std::optional<Shape> stated = OpenShape(declared);
  if (!port.shape) port.shape = stated;
  for (size_t axis = 1; stated && stated->size() == port.shape->size() && axis < stated->size(); ++axis) {
    if ((*port.shape)[axis] < 0) (*port.shape)[axis] = (*stated)[axis];
  }
  return port;
}

[[noreturn]] void RefusePort(std::string_view role, const WholePort& whole, const std::vector<Port>& ports) {
  throw Error(ErrorKind::kUnsupported,
              Format("{} {} is {}, which the inference protocol cannot carry", role, Quoted(whole.name),
                     Printable(DescribeType(whole, ports))),
              "export the model with plain tensors at its ends");
}

}  // namespace

std::string_view DatatypeOf(ElementType element) {
  using enum ElementType;
  constexpr std::pair<ElementType, std::string_view> kNames[] = {
      {kBool, "BOOL"}, {kU8, "UINT8"},  {kU16, "UINT16"}, {kU32, "UINT32"},  {kU64, "UINT64"},
      {kI8, "INT8"},   {kI16, "INT16"}, {kI32, "INT32"},  {kI64, "INT64"},   {kF16, "FP16"},
      {kBF16, "BF16"}, {kF32, "FP32"},  {kF64, "FP64"},   {kString, "BYTES"}};
  for (const auto& [known, name] : kNames) {
    if (known == element) return name;
  }
  return {};
}

Interface InterfaceOf(const Model& model) {
  Interface interface{.model_inputs = model.inputs.size()};
  for (const WholePort& whole : WholeInputs(model)) {
    interface.has_state |= whole.is_state;
    if (whole.is_state) continue;
    const Port& port = model.inputs[whole.first];
    const bool is_tensor = whole.container == nullptr || whole.Is(Container::Kind::kTensor);
    if (!is_tensor || DatatypeOf(port.declared.element).empty()) RefusePort("input", whole, model.inputs);
    interface.inputs.push_back({std::string(whole.name), port.declared.element, OpenShape(port.declared),
                                whole.first, port.default_value || whole.container != nullptr});
  }
  for (const WholePort& whole : WholeOutputs(model)) {
    interface.has_state |= whole.is_state;
    if (whole.is_state) continue;
    const TensorPort& port = interface.outputs.emplace_back(OutputPort(model, whole));
    if (whole.count > 1 || IsTiny(port.element)) RefusePort("output", whole, model.outputs);
  }
  return interface;
}

}  // namespace tensorsan::serve
