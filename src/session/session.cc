#include "session/session.h"

#include <cstdlib>
#include <list>
#include <mutex>
#include <optional>

#include "runtime/self_check.h"
#include "sanitize/checker.h"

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
    explicit Loan(ContextShelf& shelf) : shelf_(shelf) {
      const std::lock_guard lock(shelf.mutex_);
      if (shelf.idle_.empty()) shelf.AddContext();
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
  void AddContext() {
    RunContext& context = idle_.emplace_back(pool_);
    if (self_check_seed_) context.self_check = std::make_shared<SelfCheck>(*self_check_seed_);
  }

  ThreadPool& pool_;
  std::optional<uint64_t> self_check_seed_;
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

}  // namespace

class Session::State {
 public:
  State(Model loaded, const SessionOptions& options)
      : model(std::move(loaded)),
        isa(ChosenIsa()),
        pool(options.threads > 0 ? options.threads : AvailableCores()),
        contexts(pool, options.self_check),
        checker(model, isa, options.reference) {}

  const Model model;
  const kernels::Isa isa;
  ThreadPool pool;
  ContextShelf contexts;
  Checker checker;
};

Session::Session(Model model, const SessionOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}

Session::~Session() = default;

const Model& Session::model() const { return state_->model; }
int Session::threads() const { return state_->pool.size(); }
std::string_view Session::instruction_set() const { return kernels::Name(state_->isa); }

Outcome Session::Run(const std::vector<Tensor>& inputs, Profile* profile) const {
  ContextShelf::Loan loan(state_->contexts);
  loan.context().profile = profile;
  return state_->checker.Run(inputs, loan.context());
}

Outcome Session::Check(const std::vector<Tensor>& inputs, const CheckOptions& options) const {
  ContextShelf::Loan loan(state_->contexts);
  return state_->checker.Check(inputs, options, loan.context());
}

std::vector<Tensor> Session::Observe(const std::vector<Tensor>& inputs, const Observer& observer) const {
  ContextShelf::Loan loan(state_->contexts);
  return state_->checker.Observe(inputs, observer, loan.context());
}

const Graph& Session::LoweredGraph() const { return state_->checker.LoweredGraph(); }

}  // namespace tensorsan
