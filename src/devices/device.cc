#include "devices/device.h"

#include <sched.h>

#include <cerrno>
#include <condition_variable>
#include <deque>
#include <future>
#include <optional>
#include <system_error>
#include <thread>
#include <tuple>

#include "base/float_environment.h"
#include "runtime/memory_allowance.h"

namespace tensorsan {
namespace {

void PinThisThread(const Cores& cores) {
  std::vector<cpu_set_t> mask(cores.back() / CPU_SETSIZE + 1);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  for (const int core : cores) CPU_SET_S(core, bytes, mask.data());
  if (sched_setaffinity(0, bytes, mask.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot pin a thread");
}

}  // namespace

// The thread that leads the device's pool. It makes the pool and the context itself, once it is pinned, so
// the other threads inherit its cores and the memory is first touched there.
class Device::Driver {
 public:
  explicit Driver(const Device& device) : device_(device) {
    std::future<void> started = started_.get_future();
    thread_ = std::thread([this] { Serve(); });
    try {
      started.get();
    } catch (...) {
      thread_.join();
      throw;
    }
  }
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver() {
    Post(nullptr);
    thread_.join();
  }

  // An empty job is the last.
  void Post(Job job) {
    {
      const std::lock_guard lock(mutex_);
      jobs_.push_back(std::move(job));
    }
    posted_.notify_one();
  }

 private:
  void Serve() {
    const DefaultFloatEnvironment floats;
    std::optional<ThreadPool> pool;
    std::optional<RunContext> context;
    try {
      PinThisThread(device_.spec().cores);
      context.emplace(pool.emplace(device_.spec().threads));
    } catch (...) {
      return started_.set_exception(std::current_exception());
    }
    started_.set_value();
    while (const Job job = Next()) {
      const MemoryAllowance allowance(device_.name(), device_.free_bytes());
      job(*context);
    }
  }

  Job Next() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return !jobs_.empty(); });
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  const Device& device_;
  std::promise<void> started_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Job> jobs_;
  std::thread thread_;
};

Device::Device(int number, DeviceSpec spec, int first_worker)
    : name_(Format("device {}", number)), spec_(std::move(spec)), first_worker_(first_worker) {}

Device::~Device() { AbandonDriverIfForked(); }

// Its threads are gone, so they cannot be joined, and one may have held its mutex.
void Device::AbandonDriverIfForked() {
  if (generation_ != ForkGeneration()) std::ignore = driver_.release();
}

Device::Reservation Device::Reserve(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > free_bytes()) {
    Fail(ErrorKind::kLimit, "{} cannot reserve {}, with {} free", name_,
         FormatBytes(static_cast<double>(bytes)), FormatBytes(static_cast<double>(free_bytes())));
  }
  reserved_ += bytes;
  return {this, Refund{bytes}};
}

void Device::Start() {
  if (generation_ == ForkGeneration()) return;
  const std::lock_guard lock(mutex_);
  AbandonDriverIfForked();
  try {
    if (driver_ == nullptr) driver_ = std::make_unique<Driver>(*this);
  } catch (const std::exception& error) {
    throw Error(ErrorKind::kLimit,
                Format("{} cannot start on the cores {}: {}", name_, Describe(spec_.cores), error.what()),
                "choose other cores, or fewer");
  }
  generation_ = ForkGeneration();
}

void Device::Post(Job job) { driver_->Post(std::move(job)); }

}  // namespace tensorsan
