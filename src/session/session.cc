#include "session/session.h"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <mutex>
#include <optional>

#include "base/float_flags.h"
#include "compile/exact_plan.h"
#include "compile/executable.h"
#include "ops/evaluator.h"
#include "sanitize/diagnosis.h"
#include "sanitize/screen.h"

namespace tensorsan {
namespace {

// Lends each caller a context of its own, and keeps it for the next.
class ContextShelf {
 public:
  explicit ContextShelf(ThreadPool& pool) : pool_(pool) {}

  class Loan {
   public:
    explicit Loan(ContextShelf& shelf) : shelf_(shelf) {
      const std::lock_guard lock(shelf.mutex_);
      if (shelf.idle_.empty()) shelf.idle_.emplace_back(shelf.pool_);
      held_.splice(held_.begin(), shelf.idle_, shelf.idle_.begin());
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      context().profile = nullptr;
      const std::lock_guard lock(shelf_.mutex_);
      shelf_.idle_.splice(shelf_.idle_.begin(), held_);
    }

    RunContext& context() { return held_.front(); }

   private:
    ContextShelf& shelf_;
    std::list<RunContext> held_;
  };

 private:
  ThreadPool& pool_;
  std::mutex mutex_;
  std::list<RunContext> idle_;
};

kernels::Isa ChosenIsa() {
  const std::span<const kernels::Isa> available = kernels::AvailableIsas();
  const char* wanted = std::getenv("TENSORSAN_ISA");
  if (wanted == nullptr || *wanted == '\0') return available.front();
  for (const kernels::Isa isa : available) {
    if (kernels::Name(isa) == wanted) return isa;
  }
  throw Error(
      ErrorKind::kInvalid, Format("TENSORSAN_ISA is {}, which this CPU does not run", Quoted(wanted)),
      Format("choose among {}", Join(available, ", ", [](kernels::Isa isa) { return kernels::Name(isa); })));
}

bool AnyHoldsNan(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, [](const Tensor& tensor) { return HoldsNan(tensor); });
}

bool HasError(const std::vector<Finding>& findings) {
  return std::ranges::count(findings, Severity::kError, &Finding::severity) > 0;
}

}  // namespace

class Session::State {
 public:
  State(Model loaded, const SessionOptions& options)
      : model(std::move(loaded)),
        isa(ChosenIsa()),
        pool(options.threads > 0 ? options.threads : AvailableCores()),
        contexts_(pool),
        exact_(isa) {
    if (!options.reference) executable.emplace(model, isa);
  }

  // `check` is null for a run without checks.
  Outcome Run(const std::vector<Tensor>& inputs, const CheckOptions* check, Profile* profile) {
    RequireFittingInputs(model, inputs);
    ContextShelf::Loan loan(contexts_);
    loan.context().profile = profile;
    Outcome outcome;
    std::optional<Error> failure;
    TakeFaultFlags();
    try {
      outcome.outputs = executable ? executable->Run(inputs, loan.context()) : RunOnReference(inputs);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kLimit || error.kind() == ErrorKind::kInternal) throw;
      failure = error;
    }
    outcome.diagnosed = failure || (check != nullptr && ScreenTrips(inputs, outcome.outputs));
    if (!outcome.diagnosed) return outcome;

    loan.context().profile = nullptr;
    outcome.findings = Diagnose(model, inputs, (check != nullptr ? *check : CheckOptions()).tolerance, exact_,
                                loan.context());
    if (!HasError(outcome.findings) && (failure || AnyHoldsNan(outcome.outputs))) {
      throw Error(ErrorKind::kInternal,
                  Format("internal error: the run {}, but node by node it meets no fault",
                         failure ? Format("fails ({})", failure->message()) : "gives NaN"),
                  "please report this; `run --reference` avoids the tuned path");
    }
    if (check == nullptr) {
      std::erase_if(outcome.findings,
                    [](const Finding& finding) { return finding.severity == Severity::kNote; });
    }
    return outcome;
  }

  std::vector<Tensor> Observe(const std::vector<Tensor>& inputs, const Observer& observer) {
    RequireFittingInputs(model, inputs);
    ContextShelf::Loan loan(contexts_);
    return tensorsan::Observe(model, inputs, observer, exact_, loan.context());
  }

  const Model model;
  const kernels::Isa isa;
  ThreadPool pool;
  std::optional<Executable> executable;

 private:
  std::vector<Tensor> RunOnReference(std::vector<Tensor> inputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) inputs[i] = model.inputs[i].default_value;
    }
    return EvaluateGraph(*model.graph, std::move(inputs));
  }

  bool ScreenTrips(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
    if (TakeFaultFlags() != 0) return true;
    std::call_once(weights_scanned_, [&] {
      const auto has_nan_default = [](const Port& port) { return HoldsNan(port.default_value); };
      weights_hold_nan_ = HoldsNan(*model.graph) || std::ranges::any_of(model.inputs, has_nan_default);
    });
    return weights_hold_nan_ || AnyHoldsNan(inputs) || AnyHoldsNan(outputs);
  }

  ContextShelf contexts_;
  ExactPlan exact_;
  std::once_flag weights_scanned_;
  bool weights_hold_nan_ = false;
};

Session::Session(Model model, const SessionOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}

Session::~Session() = default;

const Model& Session::model() const { return state_->model; }
int Session::threads() const { return state_->pool.size(); }
std::string_view Session::instruction_set() const { return kernels::Name(state_->isa); }

Outcome Session::Run(const std::vector<Tensor>& inputs, Profile* profile) const {
  return state_->Run(inputs, nullptr, profile);
}

Outcome Session::Check(const std::vector<Tensor>& inputs, const CheckOptions& options) const {
  return state_->Run(inputs, &options, nullptr);
}

std::vector<Tensor> Session::Observe(const std::vector<Tensor>& inputs, const Observer& observer) const {
  return state_->Observe(inputs, observer);
}

const Graph& Session::LoweredGraph() const {
  return state_->executable ? state_->executable->usual_graph() : *state_->model.graph;
}

}  // namespace tensorsan
