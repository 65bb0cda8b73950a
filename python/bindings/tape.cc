#include "tape.h"

#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "excursion.h"
#include "loaded_model.h"
#include "session/tape.h"

namespace tensorsan::python {
namespace {

Tape::Key Watch(Tape& tape, nb::handle value, Tape::Key key) {
  if (key == 0) key = Tape::NewKey();
  tape.Watch(key, Borrow(value).tensor);
  return key;
}

// Gives the named outputs, and by name the keys of those that the tape follows.
nb::tuple Run(Tape& tape, const LoadedModel& loaded, nb::handle names, const nb::dict& values,
              const nb::dict& keys) {
  const Model& model = loaded.session()->model();
  std::vector<Tape::Key> input_keys;
  for (const Port& port : model.inputs) {
    const nb::str name = ToText(port.name);
    input_keys.push_back(port.container == nullptr && keys.contains(name) ? nb::cast<Tape::Key>(keys[name])
                                                                          : 0);
  }
  std::vector<Tape::Key> output_keys;
  const nb::list outputs = loaded.Run(
      names, values, nullptr, false, [&](const std::vector<Tensor>& inputs, const Outcome& outcome) {
        output_keys = tape.Record(loaded.session(), inputs, input_keys, outcome);
      });
  nb::dict followed;
  for (size_t i = 0; i < output_keys.size(); ++i) {
    if (output_keys[i] != 0 && model.outputs[i].container == nullptr)
      followed[ToText(model.outputs[i].name)] = output_keys[i];
  }
  return nb::make_tuple(outputs, followed);
}

nb::list Gradients(const Tape& tape, const std::vector<Tape::Key>& keys, const nb::list& cotangents,
                   const std::vector<Tape::Key>& sources) {
  std::vector<Loan> loans;
  std::vector<Tape::Target> targets;
  for (size_t i = 0; i < keys.size(); ++i) {
    const nb::object given = cotangents[i];
    targets.push_back({keys[i], given.is_none() ? Tensor() : loans.emplace_back(Borrow(given)).tensor});
  }
  std::vector<Tensor> gradients;
  {
    Excursion excursion;
    gradients = tape.Gradients(targets, sources, {.should_stop = [&] {
                                 excursion.HeedSignals();
                                 return false;
                               }});
  }
  nb::list arrays;
  for (Tensor& gradient : gradients) arrays.append(ToArray(std::move(gradient)));
  return arrays;
}

}  // namespace

void BindTape(nb::module_& module) {
  nb::class_<Tape>(module, "Tape")
      .def(nb::init<>())
      .def("watch", Watch)
      .def("run", Run, nb::arg("model"), nb::arg("names").none(), nb::arg("values"), nb::arg("keys"))
      .def("gradients", Gradients);
}

}  // namespace tensorsan::python
