#include "containers.h"

#include "arrays.h"
#include "base/float_environment.h"
#include "formats/arrays/conform.h"

namespace tensorsan::python {
namespace {

using Kind = Container::Kind;

[[noreturn]] void Refuse(const Container& container, nb::handle value, std::string_view wanted) {
  throw Error(
      ErrorKind::kInvalid,
      Format("input {} is a {}, but is given a value of type {}", Quoted(container.name),
             container.kind == Kind::kMap ? "map" : "sequence", Printable(Py_TYPE(value.ptr())->tp_name)),
      Format("give it {}", wanted));
}

// Python's numbers have no width, so they are converted even where arrays are not.
Tensor Column(const Model& model, const Port& part, const nb::list& scalars) {
  const bool is_text = part.declared.element == ElementType::kString;
  Loan loan;
  try {
    loan = Borrow(scalars, {is_text ? ElementType::kString : ElementType::kUnknown});
  } catch (const Error& error) {
    throw error.Within("input " + Quoted(part.name));
  }
  const DefaultFloatEnvironment environment;
  return ConformInput(model, part, loan.tensor, "the dict").Clone();
}

nb::object ToList(Tensor tensor) { return ToArray(std::move(tensor)).attr("tolist")(); }

nb::dict Zipped(nb::handle keys, nb::handle values) {
  nb::dict entries;
  size_t i = 0;
  for (const nb::handle key : keys) entries[key] = values[i++];
  return entries;
}

}  // namespace

std::pair<Tensor, Tensor> SequenceParts(const Container& sequence, nb::handle items,
                                        FunctionRef<Tensor(const Port&, nb::handle)> take) {
  if (!nb::isinstance<nb::list>(items) && !nb::isinstance<nb::tuple>(items))
    Refuse(sequence, items, "a list of arrays");
  std::vector<Tensor> tensors;
  for (const nb::handle item : nb::tuple(items))
    tensors.push_back(take({Format("{}[{}]", sequence.name, tensors.size()), sequence.item}, item));
  return PackSequence(sequence.item.element, tensors);
}

std::pair<Tensor, Tensor> MapParts(const Model& model, const WholePort& map, nb::handle entries) {
  if (!nb::isinstance<nb::dict>(entries)) Refuse(*map.container, entries, "a dict");
  const auto dict = nb::borrow<nb::dict>(entries);
  return {Column(model, model.inputs[map.first], dict.values()),
          Column(model, model.inputs[map.first + 1], dict.keys())};
}

nb::object ToValue(const Container& container, std::span<Tensor> parts) {
  if (container.optional && parts.back().IntegerAt(0) == 0) return nb::none();
  if (container.kind == Kind::kTensor) return ToArray(std::move(parts[0]));
  if (container.kind == Kind::kMap) return Zipped(ToList(std::move(parts[1])), ToList(std::move(parts[0])));
  nb::list items;
  if (container.kind == Kind::kSequence) {
    for (Tensor& item : UnpackSequence(parts[0], parts[1])) items.append(ToArray(std::move(item)));
  } else {
    const nb::object keys = ToList(container.columns.Clone());
    for (const nb::handle row : ToList(std::move(parts[0]))) items.append(Zipped(keys, row));
  }
  return items;
}

}  // namespace tensorsan::python
