#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "capi/border.h"
#include "report/check_report.h"
#include "session/session.h"
#include "session/tape.h"

namespace tensorsan::capi {

// One run of a session, from its set-up to its results.
class Job : public std::enable_shared_from_this<Job> {
 public:
  struct Settings {
    bool check = false;
    bool grow_caches = false;
    CheckOptions check_options;
    std::shared_ptr<Tape> tape;
  };
  enum class ReportFormat { kText, kJson };

  explicit Job(std::shared_ptr<const Session> session);

  // These four throw once the job has started.
  Settings& settings();
  void SetInput(std::string_view name, Tensor tensor, Tape::Key key, bool may_be_overwritten);
  void Execute();
  void Start(std::function<void(const tensorsan_status*)> callback);

  // If no thread has taken the job up yet, this one does. So waiting in a callback cannot starve the queue.
  void Wait();
  void Cancel() { cancelled_.store(true, std::memory_order_relaxed); }

  // Cancels and waits, and then lets go of every tensor, so that no deallocator is called later.
  void Close();

  bool has_ended() const { return has_ended_.load(std::memory_order_acquire); }

  // These need has_ended().
  const tensorsan_status* status() const { return status_.get(); }
  const std::vector<Finding>& findings() const { return report_.findings; }
  const std::string& Report(ReportFormat format);

  // The key is 0 unless a tape follows the output.
  std::pair<Tensor, Tape::Key> TakeOutput(std::string_view name);

 private:
  enum class Stage { kSetUp, kQueued, kTaken, kOver };  // It is over when its callback has returned.

  void RequireSetUp() const;
  void RunUnlessTaken() noexcept;
  void Compute();

  std::shared_ptr<const Session> session_;
  Settings settings_;
  std::vector<Tensor> inputs_;
  std::vector<Tape::Key> input_keys_;
  std::vector<bool> may_be_overwritten_;
  std::function<void(const tensorsan_status*)> callback_;

  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> has_ended_ = false;
  std::unique_ptr<tensorsan_status, void (*)(tensorsan_status*)> status_{nullptr, tensorsan_status_free};
  CheckReport report_;

  mutable std::mutex mutex_;  // Guards what follows.
  std::condition_variable over_;
  Stage stage_ = Stage::kSetUp;
  std::thread::id runner_;
  std::vector<Tensor> outputs_;
  std::vector<Tape::Key> output_keys_;
  std::string text_;
  std::string json_;
};

}  // namespace tensorsan::capi
