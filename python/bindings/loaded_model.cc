#include "loaded_model.h"

#include "arrays.h"
#include "excursion.h"
#include "report.h"

namespace tensorsan::python {
namespace {

RunOptions Stoppable(Excursion& excursion, const StopFlag* stop) {
  const auto should_stop = [&excursion, stop] {
    excursion.HeedSignals();
    return stop != nullptr && stop->raised.load(std::memory_order_relaxed);
  };
  if (stop != nullptr && stop->raised) throw Error(ErrorKind::kCancelled, "the run was cancelled");
  return {.should_stop = should_stop};
}

// The caller will write to them, so none may share its elements with an input, a weight or another output.
std::vector<Tensor> OwnOutputs(std::vector<Tensor> all, const std::vector<size_t>& chosen) {
  if (!chosen.empty() && !all.empty()) {
    std::vector<Tensor> some;
    some.reserve(chosen.size());
    for (const size_t position : chosen) some.push_back(all[position]);
    all = std::move(some);
  }
  for (Tensor& output : all) {
    if (!output.is_sole_owner() && output.cache() == nullptr) output = output.Clone();
  }
  return all;
}

nb::list ToArrays(std::vector<Tensor> outputs) {
  nb::list arrays;
  for (Tensor& output : outputs) arrays.append(ToArray(std::move(output)));
  return arrays;
}

[[noreturn]] void RaiseFault(Report report) {
  const nb::object error = nb::module_::import_("tensorsan._report").attr("fault_of")(std::move(report));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

}  // namespace

nb::list LoadedModel::Run(nb::handle names, const nb::dict& values, const StopFlag* stop,
                          bool grow_caches) const {
  const std::vector<size_t> chosen = ports_.FindOutputs(names);
  const Feeds feeds = ports_.Borrow(values, grow_caches);
  Outcome outcome;
  {
    Excursion excursion;
    RunOptions options = Stoppable(excursion, stop);
    options.grow_caches = grow_caches;
    outcome = session_->Run(feeds.tensors, options);
    outcome.outputs = OwnOutputs(std::move(outcome.outputs), chosen);
  }
  if (outcome.outputs.empty()) RaiseFault(ReportOfRun(session_, outcome, feeds.tensors));
  return ToArrays(std::move(outcome.outputs));
}

nb::tuple LoadedModel::Watch(nb::handle names, const nb::dict& values, const StopFlag* stop,
                             ElementType as) const {
  const std::vector<size_t> chosen = ports_.FindOutputs(names);
  const Feeds feeds = ports_.Borrow(values);
  Outcome outcome;
  {
    Excursion excursion;
    const RunOptions options = Stoppable(excursion, stop);
    outcome = session_->Check(feeds.tensors, {.as = as, .mute = true}, options);
    // The application asked for the model's own results, and not for those of a simulation.
    if (as != ElementType::kUnknown) {
      Outcome own = session_->Run(feeds.tensors, options);
      if (own.outputs.empty()) outcome.findings = std::move(own.findings);
      outcome.outputs = std::move(own.outputs);
    }
    outcome.outputs = OwnOutputs(std::move(outcome.outputs), chosen);
  }
  if (outcome.outputs.empty()) RaiseFault(ReportOfRun(session_, outcome, feeds.tensors));
  const nb::object report =
      outcome.findings.empty() ? nb::none() : nb::cast(ReportOfRun(session_, outcome, feeds.tensors));
  return nb::make_tuple(ToArrays(std::move(outcome.outputs)), report);
}

}  // namespace tensorsan::python
