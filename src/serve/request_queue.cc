#include "serve/request_queue.h"

namespace tensorsan::serve {

size_t RequestQueue::size() const {
  const std::lock_guard lock(mutex_);
  return jobs_.size();
}

bool RequestQueue::Push(JobPtr job) {
  {
    const std::lock_guard lock(mutex_);
    if (jobs_.size() >= capacity_) return false;
    jobs_.push_back(std::move(job));
  }
  changed_.notify_one();
  return true;
}

std::pair<std::vector<size_t>, bool> RequestQueue::ChooseBatch() const {
  const Job& first = *jobs_.front();
  std::vector<size_t> chosen = {0};
  int64_t room = first.rows == 0 ? 0 : batching_.most_rows() - first.rows;
  for (size_t i = 1; i < jobs_.size() && room > 0; ++i) {
    const Job& job = *jobs_[i];
    if (job.rows == 0 || job.rows > room || !batching_.Match(first.request.inputs, job.request.inputs))
      continue;
    chosen.push_back(i);
    room -= job.rows;
  }
  return {std::move(chosen), room <= 0};
}

std::vector<JobPtr> RequestQueue::Take() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return closed_ || !jobs_.empty(); });
    if (closed_) return {};
    const auto [chosen, is_full] = ChooseBatch();
    Clock::time_point due = Clock::time_point::max();
    for (const JobPtr& job : jobs_) due = std::min(due, job->arrived + std::min(delay_, job->patience / 2));
    if (!is_full && Clock::now() < due) {
      changed_.wait_until(lock, due);
      continue;
    }
    std::vector<JobPtr> batch;
    for (const size_t position : chosen) batch.push_back(std::move(jobs_[position]));
    std::erase(jobs_, nullptr);
    if (!jobs_.empty()) changed_.notify_one();
    return batch;
  }
}

void RequestQueue::EndDelays() {
  const std::lock_guard lock(mutex_);
  delay_ = {};
  changed_.notify_all();
}

void RequestQueue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

}  // namespace tensorsan::serve
