#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "devices/async_value.h"
#include "devices/device.h"
#include "ops/draw_scope.h"

namespace tensorsan {

// The steps of one run, each of which starts when its operands are settled. A step that fails settles its
// results with the error, and cancels the others.
//
// The thread that makes it is the host: only that one may call it, and it alone asks `should_stop`. A step on
// a device draws the numbers that it would draw there, and its alarms, peaks and times reach the host's
// context.
class AsyncRun {
 public:
  using Work = std::function<std::vector<Tensor>(const std::vector<Tensor>& operands, RunContext&)>;

  explicit AsyncRun(RunContext& host);
  AsyncRun(const AsyncRun&) = delete;
  AsyncRun& operator=(const AsyncRun&) = delete;
  ~AsyncRun();  // Cancels what is left, and waits until no device holds anything of the run.

  // The device must have been started. Without one, the step runs on the host, during Await.
  AsyncValues Add(Device* device, AsyncValues operands, size_t result_count, Work work);

  // Waits for all steps. Throws an error that reached `outputs`, or else kCancelled if the host asked to
  // stop.
  std::vector<Tensor> Await(const AsyncValues& outputs);

 private:
  struct Step;
  using StepPtr = std::shared_ptr<Step>;

  void Dispatch(const StepPtr& step);
  void Perform(Step& step, RunContext& context);
  std::vector<Tensor> WorkOnDevice(const Step& step, const std::vector<Tensor>& operands,
                                   RunContext& context);
  void Collect(const Device& device, RunContext& context, Profile& profile);
  void Cancel();
  void Serve(bool polls);
  void HandOverRecords();

  RunContext& host_;
  const DrawScope::Key draws_ = DrawScope::OfThisThread();
  std::atomic<bool> cancelled_ = false;
  const std::function<bool()> is_cancelled_ = [this] { return cancelled_.load(std::memory_order_relaxed); };

  std::mutex mutex_;  // Of the members below.
  std::condition_variable news_;
  size_t unfinished_ = 0;
  std::deque<StepPtr> for_host_;
  std::vector<StepPtr> posted_;
  std::set<Alarm> alarms_;
  std::vector<float> peaks_;
  Profile profile_;
  std::vector<Tensor> texts_;  // Later steps borrow them: see tensor/strings.h.
};

}  // namespace tensorsan
