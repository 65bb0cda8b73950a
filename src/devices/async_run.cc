#include "devices/async_run.h"

#include <algorithm>
#include <chrono>

#include "ops/text_scope.h"
#include "runtime/self_check.h"
#include "tensor/cache.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

// Each time that the host wakes, it may take a core from a device.
constexpr auto kPollInterval = std::chrono::milliseconds(5);

void RaisePeaks(std::vector<float>& peaks, const std::vector<float>& seen) {
  peaks.resize(std::max(peaks.size(), seen.size()));
  for (size_t i = 0; i < seen.size(); ++i) peaks[i] = std::max(peaks[i], seen[i]);
}

void OwnStrings(std::vector<Tensor>& tensors) {
  for (Tensor& tensor : tensors) {
    if (HoldsStrings(tensor)) tensor = OwningStrings(Dense(tensor));
  }
}

}  // namespace

struct AsyncRun::Step {
  Device* device = nullptr;
  AsyncValues operands;
  AsyncValues results;
  Work work;
  std::atomic<size_t> awaited = 0;

  // The host takes back a cancelled step that is still in a device's queue. That queue may outlast the run.
  std::atomic<bool> claimed = false;
  bool Claim() { return !claimed.exchange(true); }
};

AsyncRun::AsyncRun(RunContext& host) : host_(host) { host.StopIfAsked(); }

AsyncRun::~AsyncRun() {
  Cancel();
  Serve(/*polls=*/false);
}

AsyncValues AsyncRun::Add(Device* device, AsyncValues operands, size_t result_count, Work work) {
  AsyncValues results(result_count);
  const auto step = std::make_shared<Step>();
  step->device = device;
  step->operands = std::move(operands);
  step->results = results;
  step->work = std::move(work);
  step->awaited = step->operands.size() + 1;
  const auto count_down = [this, step] {
    if (--step->awaited == 0) Dispatch(step);
  };
  for (const AsyncValue& operand : step->operands) operand.AndThen(count_down);
  {
    const std::lock_guard lock(mutex_);
    ++unfinished_;
  }
  count_down();
  return results;
}

void AsyncRun::Dispatch(const StepPtr& step) {
  std::unique_lock lock(mutex_);
  if (step->device == nullptr || cancelled_) {
    for_host_.push_back(step);
    return news_.notify_one();
  }
  posted_.push_back(step);
  lock.unlock();
  step->device->Post([this, step](RunContext& context) {
    if (step->Claim()) Perform(*step, context);
  });
}

void AsyncRun::Perform(Step& step, RunContext& context) {
  {
    std::exception_ptr error = FirstError(step.operands);
    std::vector<Tensor> results;
    try {
      if (!error && !cancelled_) {
        std::vector<Tensor> operands;
        for (const AsyncValue& operand : step.operands) operands.push_back(operand.Get());
        results =
            step.device != nullptr ? WorkOnDevice(step, operands, context) : step.work(operands, context);
      }
    } catch (const Error& thrown) {
      if (thrown.kind() != ErrorKind::kCancelled) error = std::current_exception();
    } catch (...) {
      error = std::current_exception();
    }
    step.operands.clear();
    step.work = nullptr;
    const bool succeeded = results.size() == step.results.size();
    if (!succeeded) Cancel();
    for (size_t i = 0; i < step.results.size(); ++i) {
      if (succeeded) {
        step.results[i].Set(std::move(results[i]));
      } else if (error) {
        step.results[i].SetError(error);
      } else {
        step.results[i].SetCancelled();
      }
    }
    step.results.clear();
  }
  // The run may end as soon as this is released, so no tensor is held any more.
  const std::lock_guard lock(mutex_);
  if (--unfinished_ == 0) news_.notify_one();
}

std::vector<Tensor> AsyncRun::WorkOnDevice(const Step& step, const std::vector<Tensor>& operands,
                                           RunContext& context) {
  Profile profile;
  context.profile = host_.profile != nullptr ? &profile : nullptr;
  context.started = host_.started;
  context.should_stop = &is_cancelled_;
  context.grow_caches = host_.grow_caches;
  if (host_.self_check != nullptr && context.self_check == nullptr)
    context.self_check = std::make_shared<SelfCheck>(SelfCheckSeed());
  const DrawScope draws(draws_);
  const TextScope new_texts;
  TakeFaultFlags();
  std::vector<Tensor> results;
  try {
    results = step.work(operands, context);
  } catch (...) {
    Collect(*step.device, context, profile);
    throw;
  }
  Collect(*step.device, context, profile);
  OwnStrings(results);
  const std::lock_guard lock(mutex_);
  std::ranges::copy_if(results, std::back_inserter(texts_), HoldsStrings);
  return results;
}

// Leaves the device's context with nothing of this run.
void AsyncRun::Collect(const Device& device, RunContext& context, Profile& profile) {
  context.profile = nullptr;
  context.should_stop = nullptr;
  context.alarms.Listen(nullptr);
  const std::lock_guard lock(mutex_);
  alarms_.merge(context.alarms.Take());
  RaisePeaks(peaks_, std::exchange(context.peaks, {}));
  for (StepTime& time : profile) {
    time.worker += device.first_worker();
    profile_.push_back(std::move(time));
  }
}

void AsyncRun::Cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (StepPtr& step : std::exchange(posted_, {})) {
    if (!step->claimed) for_host_.push_back(std::move(step));
  }
  news_.notify_one();
}

void AsyncRun::Serve(bool polls) {
  const auto has_news = [&] { return unfinished_ == 0 || !for_host_.empty(); };
  while (true) {
    std::unique_lock lock(mutex_);
    if (polls) {
      news_.wait_for(lock, kPollInterval, has_news);
    } else {
      news_.wait(lock, has_news);
    }
    if (unfinished_ == 0) return;
    StepPtr step;
    if (!for_host_.empty()) {
      step = std::move(for_host_.front());
      for_host_.pop_front();
    }
    lock.unlock();
    if (step != nullptr && step->Claim()) Perform(*step, host_);
    if (polls && !cancelled_ && (*host_.should_stop)()) Cancel();
  }
}

void AsyncRun::HandOverRecords() {
  for (const auto& [node, flags] : alarms_) host_.alarms.Add(node, flags);
  RaisePeaks(host_.peaks, peaks_);
  if (host_.profile == nullptr) return;
  std::ranges::move(profile_, std::back_inserter(*host_.profile));
  std::ranges::stable_sort(*host_.profile, {},
                           [](const StepTime& time) { return time.start + time.seconds; });
}

std::vector<Tensor> AsyncRun::Await(const AsyncValues& outputs) {
  Serve(/*polls=*/host_.should_stop != nullptr);
  HandOverRecords();
  if (const std::exception_ptr error = FirstError(outputs)) std::rethrow_exception(error);
  std::vector<Tensor> tensors;
  for (const AsyncValue& output : outputs) tensors.push_back(output.Get());
  OwnStrings(tensors);
  return tensors;
}

}  // namespace tensorsan
