#include "ports.h"

#include <algorithm>

#include "arrays.h"
#include "base/float_environment.h"
#include "containers.h"
#include "formats/arrays/conform.h"
#include "tensor/cache.h"

namespace tensorsan::python {
namespace {

using Kind = Container::Kind;

nb::dict PositionsOf(const std::vector<WholePort>& ports) {
  nb::dict positions;
  for (size_t i = 0; i < ports.size(); ++i) positions[ToText(ports[i].name)] = i;
  return positions;
}

std::string NamesOf(std::vector<WholePort> ports, std::string_view role) {
  constexpr size_t kMostNamed = 12;
  std::erase_if(ports, [](const WholePort& port) { return port.is_state; });
  if (ports.empty()) return "it has none at all";
  const std::span<const WholePort> named = std::span(ports).first(std::min(ports.size(), kMostNamed));
  return Format("its {}s are {}{}", role,
                Join(named, ", ", [](const WholePort& port) { return Quoted(port.name); }),
                named.size() < ports.size() ? Format(" and {} more", ports.size() - named.size()) : "");
}

size_t Find(const nb::dict& positions, const std::vector<WholePort>& ports, nb::handle name,
            std::string_view role) {
  if (PyObject* position = PyDict_GetItem(positions.ptr(), name.ptr())) return PyLong_AsSize_t(position);
  throw Error(ErrorKind::kInvalid, Format("the model has no {} {}", role, Quoted(ToBytes(nb::str(name)))),
              NamesOf(ports, role));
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

const char* NameOf(Kind kind) {
  return kind == Kind::kTensor     ? "tensor"
         : kind == Kind::kSequence ? "sequence"
         : kind == Kind::kMap      ? "map"
                                   : "maps";
}

// `plain` is the type of one that is no container.
nb::tuple DescribePort(const WholePort& port, const TensorType& plain, bool has_default) {
  const Container container = port.container != nullptr ? *port.container : Container{.item = plain};
  const TensorType& type = container.item;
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
                        type.shape ? nb::object(nb::tuple(shape)) : nb::none(), has_default,
                        NameOf(container.kind), container.optional, static_cast<int>(container.key));
}

}  // namespace

Ports::Ports(const Model& model, bool exact_types)
    : model_(model),
      exact_types_(exact_types),
      inputs_(WholeInputs(model)),
      outputs_(WholeOutputs(model)),
      input_positions_(PositionsOf(inputs_)),
      output_positions_(PositionsOf(outputs_)) {
  std::vector<size_t> listed;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!outputs_[i].is_state) listed.push_back(i);
  }
  if (listed.size() < outputs_.size()) usual_outputs_ = std::move(listed);
}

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

Tensor Ports::Take(const Port& port, nb::handle value, bool keep_cache, Feeds& feeds) const {
  Loan loan;
  try {
    loan = python::Borrow(value, {exact_types_ ? port.declared.element : ElementType::kUnknown, keep_cache});
  } catch (const Error& error) {
    throw error.Within("input " + Quoted(port.name));
  }
  feeds.owners.push_back(std::move(loan.owner));
  return Conform(port, std::move(loan.tensor));
}

Feeds Ports::Borrow(const nb::dict& values, bool keep_caches) const {
  Feeds feeds{std::vector<Tensor>(model_.inputs.size())};
  feeds.owners.reserve(values.size());
  const auto take_item = [&](const Port& port, nb::handle item) { return Take(port, item, false, feeds); };
  for (const auto [name, value] : values) {
    const WholePort& input = inputs_[Find(input_positions_, inputs_, name, "input")];
    if (value.is_none()) continue;
    const std::span<Tensor> parts = std::span(feeds.tensors).subspan(input.first);
    if (input.Is(Kind::kSequence)) {
      std::tie(parts[0], parts[1]) = SequenceParts(*input.container, value, take_item);
    } else if (input.Is(Kind::kMap)) {
      std::tie(parts[0], parts[1]) = MapParts(model_, input, value);
    } else {
      parts[0] = Take(model_.inputs[input.first], value, keep_caches, feeds);
    }
  }
  CompleteContainers(model_, feeds.tensors);
  for (const WholePort& input : inputs_) {
    if (feeds.tensors[input.first] || model_.inputs[input.first].default_value) continue;
    throw Error(ErrorKind::kInvalid, Format("input {} is missing", Quoted(input.name)),
                "give it as " + Printable(DescribeType(input, model_.inputs)));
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

Choice Ports::FindOutputs(nb::handle names) const {
  if (names.is_none()) return usual_outputs_;
  if (nb::isinstance<nb::str>(names)) throw nb::type_error("the outputs' names must be a list, not one str");
  std::vector<size_t> positions;
  for (const nb::handle name : names) positions.push_back(Find(output_positions_, outputs_, name, "output"));
  return positions.empty() ? usual_outputs_ : std::move(positions);
}

std::vector<Tensor> Ports::Select(std::vector<Tensor> all, const Choice& chosen) const {
  if (chosen) {
    std::vector<Tensor> some;
    for (const size_t position : *chosen) {
      const auto parts = std::span(all).subspan(outputs_[position].first, outputs_[position].count);
      some.insert(some.end(), parts.begin(), parts.end());
    }
    all = std::move(some);
  }
  // The caller will write to them, so none may share its elements with an input, a weight or another output.
  for (Tensor& output : all) {
    if (!output.is_sole_owner() && output.cache() == nullptr) output = output.Clone();
  }
  return all;
}

nb::list Ports::ToValues(std::vector<Tensor> tensors, const Choice& chosen) const {
  nb::list values;
  std::span<Tensor> rest = tensors;
  for (size_t i = 0; !rest.empty(); ++i) {
    const WholePort& output = outputs_[chosen ? (*chosen)[i] : i];
    values.append(output.container != nullptr ? ToValue(*output.container, rest.first(output.count))
                                              : ToArray(std::move(rest[0])));
    rest = rest.subspan(output.count);
  }
  return values;
}

nb::list Ports::DescribeInputs() const {
  nb::list ports;
  for (const WholePort& input : inputs_) {
    const Port& port = model_.inputs[input.first];
    if (!input.is_state)
      ports.append(DescribePort(input, port.declared, static_cast<bool>(port.default_value)));
  }
  return ports;
}

nb::list Ports::DescribeOutputs() const {
  nb::list ports;
  for (const WholePort& output : outputs_) {
    const TensorType type =
        Refined(model_.outputs[output.first].declared, model_.graph->outputs()[output.first]->type);
    if (!output.is_state) ports.append(DescribePort(output, type, false));
  }
  return ports;
}

}  // namespace tensorsan::python
