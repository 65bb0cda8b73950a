#include "loaded_model.h"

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

[[noreturn]] void RaiseFault(Report report) {
  const nb::object error = nb::module_::import_("tensorsan._report").attr("fault_of")(std::move(report));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

}  // namespace

nb::list LoadedModel::Run(nb::handle names, const nb::dict& values, const StopFlag* stop, bool grow_caches,
                          const Recorder& record) const {
  const Choice chosen = ports_.FindOutputs(names);
  const Feeds feeds = ports_.Borrow(values, grow_caches);
  Outcome outcome;
  bool stopped = false;
  {
    Excursion excursion;
    RunOptions options = Stoppable(excursion, stop);
    options.grow_caches = grow_caches;
    outcome = session_->Run(feeds.tensors, options);
    stopped = outcome.outputs.empty();
    if (!stopped && record) record(feeds.tensors, outcome);
    if (!stopped) outcome.outputs = ports_.Select(std::move(outcome.outputs), chosen);
  }
  if (stopped) RaiseFault(ReportOfRun(session_, outcome, feeds.tensors));
  return ports_.ToValues(std::move(outcome.outputs), chosen);
}

nb::tuple LoadedModel::Watch(nb::handle names, const nb::dict& values, const StopFlag* stop,
                             ElementType as) const {
  const Choice chosen = ports_.FindOutputs(names);
  const Feeds feeds = ports_.Borrow(values);
  Outcome outcome;
  bool stopped = false;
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
    stopped = outcome.outputs.empty();
    if (!stopped) outcome.outputs = ports_.Select(std::move(outcome.outputs), chosen);
  }
  if (stopped) RaiseFault(ReportOfRun(session_, outcome, feeds.tensors));
  const nb::object report =
      outcome.findings.empty() ? nb::none() : nb::cast(ReportOfRun(session_, outcome, feeds.tensors));
  return nb::make_tuple(ports_.ToValues(std::move(outcome.outputs), chosen), report);
}

}  // namespace tensorsan::python
