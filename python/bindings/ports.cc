#include "ports.h"

#include <algorithm>

#include "arrays.h"
#include "base/float_environment.h"
#include "formats/arrays/conform.h"
#include "tensor/cache.h"

namespace tensorsan::python {
namespace {

nb::dict PositionsOf(const std::vector<Port>& ports) {
  nb::dict positions;
  for (size_t i = 0; i < ports.size(); ++i) positions[ToText(ports[i].name)] = i;
  return positions;
}

std::string NamesOf(const std::vector<Port>& ports) {
  constexpr size_t kMostNamed = 12;
  const std::span<const Port> named = std::span(ports).first(std::min(ports.size(), kMostNamed));
  return Join(named, ", ", [](const Port& port) { return Quoted(port.name); }) +
         (named.size() < ports.size() ? Format(" and {} more", ports.size() - named.size()) : "");
}

size_t Find(const nb::dict& positions, const std::vector<Port>& ports, nb::handle name,
            std::string_view role) {
  if (PyObject* position = PyDict_GetItem(positions.ptr(), name.ptr())) return PyLong_AsSize_t(position);
  throw Error(ErrorKind::kInvalid, Format("the model has no {} {}", role, Quoted(ToBytes(nb::str(name)))),
              ports.empty() ? "it has none at all" : Format("its {}s are {}", role, NamesOf(ports)));
}

bool Fits(const Tensor& tensor, const TensorType& declared) {
  const auto fits = [](int64_t size, const Dim& dim) { return !dim.is_constant() || dim.constant() == size; };
  return tensor.element() == declared.element &&
         (!declared.shape || std::ranges::equal(tensor.shape(), *declared.shape, fits));
}

// What the file declares, and where that is vague, what follows from the graph.
TensorType Refined(TensorType declared, const TensorType& inferred) {
  if (!declared) declared.element = inferred.element;
  if (!declared.shape) declared.shape = inferred.shape;
  if (!inferred.shape || inferred.rank() != declared.rank()) return declared;
  for (int64_t axis = 0; axis < declared.rank(); ++axis) {
    Dim& dim = (*declared.shape)[axis];
    if (!dim.is_constant() && (!dim.symbol() || inferred.dim(axis).is_constant())) dim = inferred.dim(axis);
  }
  return declared;
}

nb::tuple DescribePort(const Port& port, const TensorType& type) {
  nb::list shape;
  for (const Dim& dim : type.shape.value_or(Dims())) {
    if (dim.is_constant()) {
      shape.append(dim.constant());
    } else if (dim.symbol()) {
      shape.append(ToText(*dim.symbol()));
    } else {
      shape.append(nb::none());
    }
  }
  return nb::make_tuple(ToText(port.name), static_cast<int>(type.element),
                        type.shape ? nb::object(nb::tuple(shape)) : nb::none(),
                        static_cast<bool>(port.default_value));
}

}  // namespace

Ports::Ports(const Model& model, bool exact_types)
    : model_(model),
      exact_types_(exact_types),
      inputs_(PositionsOf(model.inputs)),
      outputs_(PositionsOf(model.outputs)) {}

Tensor Ports::Conform(const Port& port, Tensor tensor) const {
  if (Fits(tensor, port.declared)) return tensor;
  const ElementType wanted = port.declared.element;
  const bool may_convert =
      !exact_types_ && wanted != ElementType::kString && tensor.element() != ElementType::kString;
  if (tensor.element() != wanted && !may_convert) {
    throw Error(ErrorKind::kInvalid,
                Format("input {} must be {}, but is {}", Quoted(port.name), wanted, tensor.element()),
                "convert it with astype");
  }
  const DefaultFloatEnvironment environment;
  return ConformInput(model_, port, Dense(tensor), "the value");
}

Feeds Ports::Borrow(const nb::dict& values, bool keep_caches) const {
  Feeds feeds{std::vector<Tensor>(model_.inputs.size())};
  feeds.owners.reserve(values.size());
  for (const auto [name, value] : values) {
    const size_t position = Find(inputs_, model_.inputs, name, "input");
    if (value.is_none()) continue;
    const Port& port = model_.inputs[position];
    Loan loan;
    try {
      loan =
          python::Borrow(value, {exact_types_ ? port.declared.element : ElementType::kUnknown, keep_caches});
    } catch (const Error& error) {
      throw error.Within("input " + Quoted(port.name));
    }
    feeds.tensors[position] = Conform(port, std::move(loan.tensor));
    feeds.owners.push_back(std::move(loan.owner));
  }
  for (size_t i = 0; i < model_.inputs.size(); ++i) {
    const Port& port = model_.inputs[i];
    if (feeds.tensors[i] || port.default_value) continue;
    throw Error(ErrorKind::kInvalid, Format("input {} is missing", Quoted(port.name)),
                "give it as " + Printable(Describe(port.declared)));
  }
  return feeds;
}

std::vector<Tensor> Ports::Copy(const nb::dict& values) const {
  Feeds feeds = Borrow(values);
  for (Tensor& tensor : feeds.tensors) {
    if (tensor && !tensor.is_sole_owner()) tensor = tensor.Clone();
  }
  return std::move(feeds.tensors);
}

std::vector<size_t> Ports::FindOutputs(nb::handle names) const {
  std::vector<size_t> positions;
  if (names.is_none()) return positions;
  if (nb::isinstance<nb::str>(names)) throw nb::type_error("the outputs' names must be a list, not one str");
  for (const nb::handle name : names) positions.push_back(Find(outputs_, model_.outputs, name, "output"));
  return positions;
}

nb::list Ports::DescribeInputs() const {
  nb::list ports;
  for (const Port& port : model_.inputs) ports.append(DescribePort(port, port.declared));
  return ports;
}

nb::list Ports::DescribeOutputs() const {
  nb::list ports;
  for (size_t i = 0; i < model_.outputs.size(); ++i) {
    const Port& port = model_.outputs[i];
    ports.append(DescribePort(port, Refined(port.declared, model_.graph->outputs()[i]->type)));
  }
  return ports;
}

}  // namespace tensorsan::python
