#include "capi/job.h"

#include <algorithm>
#include <utility>

#include "capi/background.h"
#include "formats/containers.h"
#include "formats/stored_tensor.h"
#include "report/json_report.h"
#include "report/loss_scale_report.h"
#include "report/text_report.h"

namespace tensorsan::capi {
namespace {

size_t PositionOf(std::string_view name, const std::vector<Port>& ports, std::string_view role) {
  const auto port = std::ranges::find(ports, name, &Port::name);
  if (port != ports.end()) return port - ports.begin();
  constexpr size_t kMostListed = 16;
  const std::span listed = std::span(ports).first(std::min(ports.size(), kMostListed));
  throw Error(ErrorKind::kInvalid, Format("the model has no {} {}", role, Quoted(name)),
              ports.empty() ? "it has none"
                            : Format("choose among {}{}",
                                     Join(listed, ", ", [](const Port& each) { return Quoted(each.name); }),
                                     listed.size() < ports.size() ? ", ..." : ""));
}

bool LiesIn(const Tensor& part, const Tensor& whole) {
  const auto offset =
      reinterpret_cast<uintptr_t>(part.stored_data()) - reinterpret_cast<uintptr_t>(whole.stored_data());
  return offset < whole.byte_size();
}

}  // namespace

Job::Job(std::shared_ptr<const Session> session)
    : session_(std::move(session)),
      inputs_(session_->model().inputs.size()),
      input_keys_(inputs_.size()),
      may_be_overwritten_(inputs_.size()) {}

void Job::RequireSetUp() const {
  if (stage_ == Stage::kSetUp) return;
  throw Error(ErrorKind::kInvalid, "the run has already started",
              "create a new run for each use of the session");
}

Job::Settings& Job::settings() {
  const std::lock_guard lock(mutex_);
  RequireSetUp();
  return settings_;
}

void Job::SetInput(std::string_view name, Tensor tensor, Tape::Key key, bool may_be_overwritten) {
  const std::lock_guard lock(mutex_);
  RequireSetUp();
  const size_t position = PositionOf(name, session_->model().inputs, "input");
  std::swap(inputs_[position], tensor);  // An earlier one is freed after the lock is.
  input_keys_[position] = key;
  may_be_overwritten_[position] = may_be_overwritten;
}

void Job::Execute() {
  {
    const std::lock_guard lock(mutex_);
    RequireSetUp();
    stage_ = Stage::kQueued;
  }
  Wait();
}

void Job::Start(std::function<void(const tensorsan_status*)> callback) {
  const std::lock_guard lock(mutex_);
  RequireSetUp();
  RunInBackground([self = shared_from_this()] { self->RunUnlessTaken(); });
  callback_ = std::move(callback);
  stage_ = Stage::kQueued;
}

void Job::Wait() {
  const std::shared_ptr<Job> self = shared_from_this();  // The callback may free the handle.
  RunUnlessTaken();
  std::unique_lock lock(mutex_);
  if (stage_ == Stage::kSetUp) {
    throw Error(ErrorKind::kInvalid, "the run has not started", "start it before you wait for it");
  }
  if (runner_ != std::this_thread::get_id()) over_.wait(lock, [&] { return stage_ == Stage::kOver; });
}

void Job::Close() {
  Cancel();
  std::unique_lock lock(mutex_);
  const bool has_started = stage_ != Stage::kSetUp;
  lock.unlock();
  if (has_started) Wait();
  inputs_.clear();
  outputs_.clear();
  settings_.tape.reset();
  session_.reset();
}

void Job::RunUnlessTaken() noexcept {
  std::unique_lock lock(mutex_);
  if (stage_ != Stage::kQueued) return;
  stage_ = Stage::kTaken;
  runner_ = std::this_thread::get_id();
  lock.unlock();

  status_.reset(Guarded([&] { Compute(); }));
  has_ended_.store(true, std::memory_order_release);
  if (callback_) callback_(status());

  lock.lock();
  stage_ = Stage::kOver;
  over_.notify_all();
}

void Job::Compute() {
  std::vector<Tensor> inputs = std::exchange(inputs_, {});
  if (cancelled_) Fail(ErrorKind::kCancelled, "the run was cancelled");
  CompleteContainers(session_->model(), inputs);

  // Memory that the caller can still reach. While it is held here, the session sees it as shared.
  std::vector<Tensor> kept;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i] || inputs[i].cache() != nullptr) continue;
    inputs[i] = WithCanonicalBools(std::move(inputs[i]));
    if (!may_be_overwritten_[i] || !inputs[i].is_sole_owner()) kept.push_back(inputs[i]);
  }

  const std::vector<Tensor> recorded = settings_.tape != nullptr ? inputs : std::vector<Tensor>();
  const RunOptions options{.should_stop = [this] { return cancelled_.load(std::memory_order_relaxed); },
                           .grow_caches = settings_.grow_caches && !settings_.check};
  Outcome outcome = settings_.check ? session_->Check(inputs, settings_.check_options, options)
                                    : session_->Run(std::move(inputs), options);
  report_.findings = std::move(outcome.findings);
  report_.headroom = std::move(outcome.headroom);
  report_.loss_scales = outcome.loss_scales;
  if (outcome.outputs.empty()) {
    Expect(!findings().empty(), "a run has neither outputs nor a fault");
    auto fault = std::ranges::find_if(findings(), StopsRun, &Finding::kind);
    if (fault == findings().end()) fault = findings().begin();
    throw Error(ErrorKind::kFault, Format("{}: {}", Quoted(fault->origin.name), fault->message), fault->help);
  }
  for (Tensor& output : outcome.outputs) {
    if (std::ranges::any_of(kept, [&](const Tensor& input) { return LiesIn(output, input); }))
      output = output.Clone();
  }
  std::vector<Tape::Key> keys(outcome.outputs.size());
  if (settings_.tape != nullptr) keys = settings_.tape->Record(session_, recorded, input_keys_, outcome);
  const std::lock_guard lock(mutex_);
  output_keys_ = std::move(keys);
  outputs_ = std::move(outcome.outputs);
}

const std::string& Job::Report(ReportFormat format) {
  const std::lock_guard lock(mutex_);
  std::string& report = format == ReportFormat::kJson ? json_ : text_;
  if (!report.empty()) return report;
  if (format == ReportFormat::kJson) return report = ReportAsJson(report_);
  const std::string scales = report_.loss_scales ? LossScalesAsText(*report_.loss_scales) + "\n" : "";
  return report = ParagraphsAsText(findings()) + scales + TallyAsText(findings(), 0) + "\n";
}

std::pair<Tensor, Tape::Key> Job::TakeOutput(std::string_view name) {
  const size_t position = PositionOf(name, session_->model().outputs, "output");
  if (!has_ended()) throw Error(ErrorKind::kInvalid, "the run has not ended", "execute it, or wait for it");
  if (status() != nullptr) {
    throw Error(ErrorKind::kInvalid, Format("the run has no outputs, since it failed: {}", status()->message),
                status()->remedy);
  }
  const std::lock_guard lock(mutex_);
  if (outputs_[position]) return {std::exchange(outputs_[position], {}), output_keys_[position]};
  throw Error(ErrorKind::kInvalid, Format("the output {} was already taken", Quoted(name)),
              "keep the tensor from the first time");
}

}  // namespace tensorsan::capi
