#include "session/session.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <list>
#include <mutex>
#include <optional>

#include "base/fork.h"
#include "devices/device_backend.h"
#include "ops/draw_scope.h"
#include "ops/text_scope.h"
#include "runtime/self_check.h"
#include "sanitize/checker.h"
#include "session/backward_check.h"
#include "session/backward_model.h"
#include "session/chosen_isa.h"
#include "session/variables.h"
#include "tensor/cache.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

// Lends each caller a context of its own, and keeps it for the next.
class ContextShelf {
 public:
  ContextShelf(ThreadPool& pool, bool self_check) : pool_(pool) {
    if (self_check) self_check_seed_ = SelfCheckSeed();
  }

  class Loan {
   public:
    Loan(ContextShelf& shelf, const RunOptions& options) : shelf_(shelf) {
      const std::lock_guard lock(shelf.mutex_);
      if (shelf.idle_.empty()) shelf.AddContext();
      held_.splice(held_.begin(), shelf.idle_, shelf.idle_.begin());
      context().profile = options.profile;
      if (options.profile != nullptr) context().started = std::chrono::steady_clock::now();
      context().grow_caches = false;
      context().given_up.clear();
      context().should_stop = options.should_stop ? &options.should_stop : nullptr;
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan() {
      const std::lock_guard lock(shelf_.mutex_);
      shelf_.idle_.splice(shelf_.idle_.begin(), held_);
    }

    RunContext& context() { return held_.front(); }

   private:
    ContextShelf& shelf_;
    std::list<RunContext> held_;
  };

 private:
  void AddContext() {
    RunContext& context = idle_.emplace_back(pool_);
    if (self_check_seed_) context.self_check = std::make_shared<SelfCheck>(*self_check_seed_);
  }

  ThreadPool& pool_;
  std::optional<uint64_t> self_check_seed_;
  ForkSafeMutex mutex_;
  std::list<RunContext> idle_;
};

// The outputs may outlive the inputs and the model, whose text they borrow.
Outcome WithOwnStrings(Outcome outcome) {
  for (Tensor& output : outcome.outputs) {
    if (HoldsStrings(output)) output = OwningStrings(Dense(output));
  }
  return outcome;
}

std::unique_ptr<DeviceBackend> MakeDevices(const SessionOptions& options) {
  if (options.devices.empty()) return nullptr;
  if (options.reference) {
    throw Error(ErrorKind::kInvalid, "the reference evaluator does not run on devices",
                "leave out one of the two");
  }
  std::vector<DeviceSpec> specs = ParseDevices(options.devices, Hardware::OfThisThread());
  for (DeviceSpec& spec : specs) {
    if (options.threads > 0) spec.threads = std::min(spec.threads, options.threads);
  }
  return std::make_unique<DeviceBackend>(specs);
}

// With devices, the host's pool serves only diagnoses and gradients.
int HostThreads(const SessionOptions& options, const DeviceBackend* devices) {
  if (devices != nullptr) return std::min(devices->threads(), AvailableCores());
  return options.threads > 0 ? options.threads : AvailableCores();
}

}  // namespace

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

class Session::State {
 public:
  State(Model loaded, const SessionOptions& options)
      : model(std::move(loaded)),
        isa(ChosenIsa()),
        devices(MakeDevices(options)),
        pool(HostThreads(options, devices.get())),
        contexts(pool, options.self_check),
        checker(model, isa, options.reference, devices.get()),
        backwards(model, isa, options.reference),
        variables(model) {}

  const Model model;
  const kernels::Isa isa;
  const std::unique_ptr<DeviceBackend> devices;
  ThreadPool pool;
  ContextShelf contexts;
  Checker checker;
  BackwardModels backwards;
  Variables variables;
  std::atomic<uint64_t> runs = 0;
};

Session::Session(Model model, const SessionOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}

Session::~Session() = default;

const Model& Session::model() const { return state_->model; }
int Session::threads() const { return state_->devices ? state_->devices->threads() : state_->pool.size(); }
std::string_view Session::instruction_set() const { return kernels::Name(state_->isa); }

Outcome Session::Run(std::vector<Tensor> inputs, const RunOptions& options) const {
  const Variables::Turn turn = state_->variables.Lend(inputs);
  ContextShelf::Loan loan(state_->contexts, options);
  const uint64_t run = state_->runs++;
  const DrawScope draws(run);
  const TextScope new_texts;
  std::vector<Tensor> texts;  // Sharing them keeps the run from reusing or freeing their memory.
  std::ranges::copy_if(inputs, std::back_inserter(texts), HoldsStrings);
  RunContext& context = loan.context();
  context.grow_caches = options.grow_caches && context.self_check == nullptr;
  for (const Tensor& input : inputs) {
    if (input.is_sole_owner()) context.given_up.push_back(input.data());
  }
  Outcome outcome = WithOwnStrings(state_->checker.Run(inputs, context));
  outcome.run = run;
  for (Tensor& output : outcome.outputs) {
    if (output.cache() != nullptr && !options.grow_caches) output = Dense(output);
  }
  state_->variables.Keep(outcome.outputs);
  return outcome;
}

Outcome Session::Check(const std::vector<Tensor>& inputs, const CheckOptions& options,
                       const RunOptions& run_options) const {
  std::vector<Tensor> arguments = Dense(inputs);
  const Variables::Turn turn = options.afresh ? Variables::Turn() : state_->variables.Lend(arguments);
  ContextShelf::Loan loan(state_->contexts, run_options);
  const uint64_t run = state_->runs++;
  const DrawScope draws(run);
  const TextScope new_texts;
  Outcome outcome = WithOwnStrings(state_->checker.Check(arguments, options, loan.context()));
  outcome.run = run;
  if (options.backward) {
    CheckBackward({state_->model, state_->checker, state_->backwards, arguments, options, loan.context()},
                  outcome);
  }
  // A simulation is no run of the model itself.
  if (options.as == ElementType::kUnknown && !options.afresh) state_->variables.Keep(outcome.outputs);
  return outcome;
}

std::vector<Tensor> Session::PullBack(const std::vector<Tensor>& inputs, uint64_t run,
                                      const std::vector<Tensor>& cotangents,
                                      const std::vector<size_t>& wanted, const RunOptions& options) const {
  BackwardRequest request{.inputs = wanted};
  std::vector<Tensor> seeds;
  for (size_t i = 0; i < cotangents.size(); ++i) {
    if (!cotangents[i]) continue;
    request.outputs.push_back(i);
    seeds.push_back(cotangents[i]);
  }
  BackwardModel& backward = state_->backwards.For(request);
  ContextShelf::Loan loan(state_->contexts, options);
  const DrawScope draws(run);
  const TextScope new_texts;
  Outcome outcome = backward.checker().Run(backward.Arguments(inputs, seeds), loan.context());
  if (outcome.findings.empty()) return std::move(outcome.outputs);
  const Finding& fault = outcome.findings.front();
  throw Error(ErrorKind::kFault, Format("{}: {}", Quoted(fault.origin.name), fault.message), fault.help);
}

std::vector<Tensor> Session::Observe(const std::vector<Tensor>& inputs, const Observer& observer) const {
  ContextShelf::Loan loan(state_->contexts, {});
  return WithOwnStrings({state_->checker.Observe(Dense(inputs), observer, loan.context())}).outputs;
}

const Graph& Session::LoweredGraph() const { return state_->checker.LoweredGraph(); }

const DevicePlacement* Session::placement() const {
  return state_->devices ? &state_->devices->placement() : nullptr;
}

}  // namespace tensorsan
