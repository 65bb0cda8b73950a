#include "inquiry.h"

#include "arrays.h"
#include "excursion.h"
#include "session/diff.h"
#include "session/fuzz.h"
#include "session/generated_inputs.h"
#include "session/merged_runs.h"
#include "session/samples.h"
#include "session/suppressions.h"

namespace tensorsan::python {
namespace {

// The runs of one check.
class Inquiry {
 public:
  Inquiry(std::shared_ptr<const Session> session, const CheckRequest& request)
      : request_(request), model_(session->model()), report_{std::move(session)} {
    report_.page.title = "check " + model_.path;
    if (!request.suppressions.empty()) suppressions_ = ReadSuppressions(request.suppressions);
    if (!request.ranges.empty())
      ResolveRanges(model_, request.ranges, {});  // Refuses a bad one before the work.
  }

  void AddSample(const MergedRuns::Run& run, Excursion& excursion) {
    const RunOptions heeding{.should_stop = [&] {
      excursion.HeedSignals();
      return false;
    }};
    merged_.Add(run, report_.session->Check(run.inputs, request_.check, heeding));
    if (searches()) digest_.Add(run.inputs);
    ++samples_;
  }

  Report Conclude(Excursion& excursion) && {
    if (samples_ > 0) {
      report_.page.facts.push_back(Counted(samples_, "sample"));
    } else if (!searches()) {
      AddSample({"", GenerateInputs(model_, request_.dims)}, excursion);
      report_.page.facts.emplace_back("generated inputs");
    }
    CheckReport& found = report_.page.report = searches() ? Search(excursion) : merged_.Report(model_);
    Suppress(suppressions_, found);
    if (found.runs > 0) {
      const bool failed = !found.findings.empty() && found.findings[0].severity == Severity::kError;
      const MergedRuns::Run& run = failed ? merged_.RunOf(found.findings[0]) : merged_.TightestRun();
      report_.inputs = run.inputs;
      report_.page.survey.sample = run.name;
    }
    return std::move(report_);
  }

 private:
  bool searches() const { return request_.fuzz > 0 || request_.prove; }

  CheckReport Search(Excursion& excursion) {
    const std::vector<std::vector<Tensor>> samples = digest_.Samples();
    const InputRanges ranges = ResolveRanges(model_, request_.ranges, samples);
    if (request_.fuzz > 0) {
      Fuzz(*report_.session, samples, ranges, request_.check, {request_.fuzz, request_.seed, request_.dims},
           [&](int64_t number, const std::string& description, const std::vector<Tensor>& inputs,
               const Outcome& outcome) {
             merged_.Add({Format("fuzz case {}: {}", number, description), inputs}, outcome);
             excursion.HeedSignals();
           });
      report_.page.facts.push_back(
          Format("{} of seed {}", Counted(request_.fuzz, "fuzz case"), request_.seed));
    }
    CheckReport found = merged_.Report(model_);
    for (const InputRange& range : ranges) {
      if (range.source != InputRange::Source::kDefault)
        found.ranges.push_back({range.name, range.low, range.high});
    }
    if (request_.prove)
      found.proof = Prove(model_, IntervalsOf(ranges), request_.check.as, request_.check.clamp);
    return found;
  }

  const CheckRequest& request_;
  const Model& model_;
  Report report_;
  std::vector<Suppression> suppressions_;
  MergedRuns merged_;
  SampleDigest digest_;
  int64_t samples_ = 0;
};

Report ReportOf(Comparison comparison, std::shared_ptr<const Session> session, std::vector<Tensor> inputs,
                std::string title, double tolerance) {
  HtmlPage page{.title = std::move(title),
                .facts = {PairingSummary(comparison), "tolerance " + ErrorAsPercent(tolerance)},
                .report = {comparison.findings}};
  return {std::move(session), std::move(page), std::move(inputs), std::move(comparison)};
}

}  // namespace

Report Check(const LoadedModel& model, const nb::iterable& samples, const CheckRequest& request) {
  Inquiry inquiry(model.session(), request);
  for (const nb::handle sample : samples) {
    MergedRuns::Run run{ToBytes(sample[0])};
    try {
      run.inputs = model.ports().Copy(nb::cast<nb::dict>(sample[1]));
      Excursion excursion;
      inquiry.AddSample(run, excursion);
    } catch (const Error& error) {
      if (run.name.empty()) throw;
      throw error.Within(run.name);
    }
  }
  Excursion excursion;
  return std::move(inquiry).Conclude(excursion);
}

Report Diff(const LoadedModel& first, const LoadedModel& second, nb::handle values, const SizeSettings& dims,
            double tolerance) {
  std::vector<Tensor> inputs;
  if (!values.is_none()) inputs = first.ports().Copy(nb::cast<nb::dict>(values));
  const bool generates = values.is_none();
  const Excursion excursion;
  const Model& reference = first.session()->model();
  const Model& other = second.session()->model();
  if (generates) inputs = GenerateInputs(reference, dims);
  return ReportOf(CompareModels(*first.session(), *second.session(), inputs, tolerance), second.session(),
                  InputsForOther(reference, inputs, other), Format("diff {} {}", reference.path, other.path),
                  tolerance);
}

Report DiffAgainst(const LoadedModel& model, const nb::dict& dump, nb::handle values, double tolerance) {
  std::vector<NamedTensor> tensors;
  for (const auto [name, value] : dump) tensors.push_back({ToBytes(name), Borrow(value).tensor.Clone()});
  std::vector<Tensor> inputs;
  if (!values.is_none()) inputs = model.ports().Copy(nb::cast<nb::dict>(values));
  const bool looks_in_dump = values.is_none();
  const Excursion excursion;
  const Session& session = *model.session();
  if (looks_in_dump) inputs = InputsInDump(session.model(), tensors);
  if (inputs.size() != session.model().inputs.size()) {
    throw Error(ErrorKind::kInvalid, "the tensors do not include all the model's inputs",
                "give the inputs that the other runtime had");
  }
  return ReportOf(CompareWithDump(session, inputs, tensors, tolerance), model.session(), inputs,
                  "diff " + session.model().path, tolerance);
}

}  // namespace tensorsan::python
