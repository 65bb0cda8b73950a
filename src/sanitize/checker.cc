#include "sanitize/checker.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "ops/evaluator.h"
#include "passes/expand_quantized.h"
#include "sanitize/declared_shapes.h"
#include "sanitize/diagnosis.h"
#include "sanitize/explain.h"
#include "sanitize/mute.h"
#include "sanitize/screen.h"
#include "sanitize/shadow.h"
#include "sanitize/simulation.h"
#include "tensor/cache.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

bool AnyHoldsNan(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, [](const Tensor& tensor) { return HoldsNan(tensor); });
}

bool HasError(const std::vector<Finding>& findings) {
  return std::ranges::count(findings, Severity::kError, &Finding::severity) > 0;
}

struct Attempt {
  std::vector<Tensor> outputs;
  std::optional<Error> failure;
  std::set<Alarm> alarms;
};

[[noreturn]] void FailToExplain(const Error& failure) {
  throw Error(
      ErrorKind::kInternal,
      Format("internal error: the run fails ({}), but node by node it meets no fault", failure.message()),
      "please report this; `run --reference` avoids the tuned path");
}

// A step that raised the invalid flag, or else the node that gives the first output with a NaN.
const Node* LikelyNanMaker(const Model& model, const Attempt& attempt, const std::set<Alarm>& alarms) {
  const Node* step = nullptr;
  for (const auto& [node, flags] : alarms) {
    if (node != nullptr && (flags & FE_INVALID) != 0 && (step == nullptr || node->id() < step->id()))
      step = node;
  }
  for (size_t i = 0; step == nullptr && i < attempt.outputs.size(); ++i) {
    if (HoldsNan(attempt.outputs[i])) step = model.graph->outputs()[i]->producer();
  }
  Expect(step != nullptr, "a NaN comes from nowhere");
  return step;
}

}  // namespace

// The model itself, or a simulation of it in 16 bits, with both of its plans.
class Checker::Subject {
 public:
  Subject(const Model& plain, kernels::Isa isa, bool reference, Backend* backend) : model(plain), exact(isa) {
    if (!reference) executable.emplace(model, isa, backend);
  }
  Subject(Simulation made, kernels::Isa isa, Backend* backend)
      : simulation(std::move(made)), model(simulation.model), exact(isa) {
    executable.emplace(model, isa, backend);
  }

  Attempt Try(const std::vector<Tensor>& inputs, RunContext& context) {
    Attempt attempt;
    TakeFaultFlags();
    context.alarms.Take();
    try {
      attempt.outputs = executable ? executable->Run(inputs, context)
                                   : EvaluateGraph(*model.graph, WithDefaults(model, Dense(inputs)));
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kLimit || error.kind() == ErrorKind::kInternal ||
          error.kind() == ErrorKind::kCancelled)
        throw;
      attempt.failure = error;
    }
    context.alarms.Listen(nullptr);
    attempt.alarms = context.alarms.Take();
    return attempt;
  }

  // A quantised product hides the values that it clips, so its expansion is traced in its place.
  std::vector<Finding> Diagnose(const std::vector<Tensor>& inputs, const Inquiry& inquiry,
                                RunContext& context) {
    std::call_once(expanded_once_, [&] { expanded_ = WithQLinearExpanded(model); });
    return tensorsan::Diagnose(expanded_ ? *expanded_ : model, inputs, inquiry, exact, context);
  }

  // Gauges that saw nothing but zeros are left out, and so are those that only measured a clamped mask.
  std::vector<Headroom> HeadroomOf(const std::vector<float>& peaks) const {
    std::vector<Headroom> headroom;
    for (size_t i = 0; i < simulation.gauges.size(); ++i) {
      Headroom gauge = simulation.gauges[i];
      if (i < peaks.size()) gauge.peak = std::max<double>(gauge.peak, peaks[i]);
      const bool is_mask = !simulation.clamps.empty() && std::abs(gauge.factor() - 1) < 0.01;
      if (gauge.peak == 0 || is_mask) continue;
      if (!headroom.empty() && headroom.back().origin == gauge.origin) {
        headroom.back().peak = std::max(headroom.back().peak, gauge.peak);
      } else {
        headroom.push_back(std::move(gauge));
      }
    }
    return headroom;
  }

  const Simulation simulation;
  const Model& model;
  std::optional<Executable> executable;
  ExactPlan exact;
  Mute mute;

 private:
  std::once_flag expanded_once_;
  std::optional<Model> expanded_;
};

Checker::Checker(const Model& model, kernels::Isa isa, bool reference, Backend* backend)
    : model_(model),
      isa_(isa),
      backend_(backend),
      is_narrow_(HasNarrowFloats(model)),
      plain_(std::make_unique<Subject>(model, isa, reference, backend)) {}

Checker::~Checker() = default;

const Graph& Checker::LoweredGraph() const {
  return plain_->executable ? plain_->executable->usual_graph() : *model_.graph;
}

Checker::Subject& Checker::SubjectFor(ElementType as, bool clamp) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Subject>& subject = simulated_[{as, clamp}];
  if (subject == nullptr) subject = std::make_unique<Subject>(Simulate(model_, as, clamp), isa_, backend_);
  return *subject;
}

bool Checker::WeightsHoldNan() {
  std::call_once(weights_scanned_, [&] {
    const auto has_nan_default = [](const Port& port) { return HoldsNan(port.default_value); };
    weights_hold_nan_ = HoldsNan(*model_.graph) || std::ranges::any_of(model_.inputs, has_nan_default);
  });
  return weights_hold_nan_;
}

// Underflow raises no flag worth reading, since most models flush some value to zero. But where it matters,
// it moves an output.
double Checker::DistanceFromWideRun(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                                    RunContext& context) {
  const Attempt wide = (is_narrow_ ? SubjectFor(ElementType::kF32, false) : *plain_).Try(inputs, context);
  double distance = 0;
  for (size_t i = 0; i < wide.outputs.size(); ++i)
    distance = std::max(distance, Distance(outputs[i], wide.outputs[i]));
  return distance;
}

Outcome Checker::Run(const std::vector<Tensor>& inputs, RunContext& context) {
  RequireFittingInputs(model_, inputs);
  Attempt attempt = plain_->Try(inputs, context);
  if (!attempt.failure) return {std::move(attempt.outputs)};
  context.profile = nullptr;
  context.grow_caches = false;
  context.given_up.clear();
  Outcome outcome{.findings = plain_->Diagnose(Dense(inputs), {}, context), .diagnosed = true};
  std::erase_if(outcome.findings, [](const Finding& finding) { return finding.severity == Severity::kNote; });
  if (outcome.findings.empty()) FailToExplain(*attempt.failure);
  return outcome;
}

Outcome Checker::Check(const std::vector<Tensor>& inputs, const CheckOptions& options, RunContext& context) {
  RequireFittingInputs(model_, inputs);
  const bool simulates = is_narrow_ || options.as != ElementType::kUnknown;
  Subject& subject = is_narrow_  ? SubjectFor(ElementType::kUnknown, false)
                     : simulates ? SubjectFor(options.as, options.clamp)
                                 : *plain_;
  context.peaks.clear();
  Attempt attempt = subject.Try(inputs, context);
  const std::vector<float> peaks = context.peaks;
  Outcome outcome;

  Suspicion suspicion{std::move(attempt.alarms), WeightsHoldNan()};
  const auto is_unsound = [&](const Tensor& output) {
    return suspicion ? HoldsNonFinite(output) : HoldsNan(output);
  };
  const bool unsound =
      attempt.failure || AnyHoldsNan(inputs) || std::ranges::any_of(attempt.outputs, is_unsound);
  if (!unsound) {
    suspicion.undeclared_shape = !ShapeDisputes(model_, inputs, attempt.outputs).empty();
    // bfloat16 has the range of float32.
    const bool may_underflow = is_narrow_ || options.as == ElementType::kF16;
    const double distance = may_underflow ? DistanceFromWideRun(inputs, attempt.outputs, context) : 0;
    if (distance > options.tolerance / 2) suspicion.distance = distance;
  }

  outcome.diagnosed = unsound || (suspicion && !(options.mute && subject.mute.Covers(suspicion)));
  const Inquiry inquiry{options.tolerance, subject.simulation.clamps};
  if (outcome.diagnosed) {
    outcome.findings = subject.Diagnose(inputs, inquiry, context);
    if (!HasError(outcome.findings) && attempt.failure) FailToExplain(*attempt.failure);
    if (!HasError(outcome.findings) && AnyHoldsNan(attempt.outputs)) {
      outcome.findings.insert(outcome.findings.begin(),
                              ExplainFragileNan(*LikelyNanMaker(subject.model, attempt, suspicion.alarms)));
    }
    if (options.mute) subject.mute.Learn(suspicion, HasError(outcome.findings));
  } else {
    for (const PlacedFinding& note : inquiry.notes) outcome.findings.push_back(note.finding);
  }
  if (!model_.races.empty()) {
    std::vector<Finding> races;
    for (const Race& race : model_.races) races.push_back(ExplainRace(race));
    const auto notes = std::ranges::find(outcome.findings, Severity::kNote, &Finding::severity);
    outcome.findings.insert(notes, races.begin(), races.end());
  }
  outcome.headroom = subject.HeadroomOf(outcome.diagnosed ? context.peaks : peaks);
  outcome.outputs = std::move(attempt.outputs);
  for (size_t i = 0; is_narrow_ && i < outcome.outputs.size(); ++i) {
    const TensorType& type = model_.graph->outputs()[i]->type;
    if (type) outcome.outputs[i] = Convert(outcome.outputs[i], type.element);
  }
  return outcome;
}

std::vector<Tensor> Checker::Observe(const std::vector<Tensor>& inputs, const Observer& observer,
                                     RunContext& context) {
  RequireFittingInputs(model_, inputs);
  return tensorsan::Observe(model_, inputs, observer, plain_->exact, context);
}

}  // namespace tensorsan
