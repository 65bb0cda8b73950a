#include "serve/codec_threads.h"

namespace tensorsan::serve {
namespace {

constexpr int64_t kFewBytes = 256 << 10;  // About a millisecond's work, as JSON.

}  // namespace

CodecThreads::CodecThreads(int count) {
  for (int i = 0; i < count; ++i) threads_.emplace_back([this] { Work(); });
}

void CodecThreads::Do(int64_t bytes, std::function<void()> task) {
  if (bytes <= kFewBytes) return task();
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void CodecThreads::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void CodecThreads::Work() {
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopped_ || !tasks_.empty(); });
    if (stopped_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace tensorsan::serve
