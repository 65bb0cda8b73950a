#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "base/fork.h"
#include "devices/device_spec.h"
#include "runtime/run_context.h"

namespace tensorsan {

// A set of cores with its own threads, arena and budget. It does one job at a time, in order. Many threads
// may use it at once.
class Device {
 public:
  using Job = std::function<void(RunContext&)>;

  // A part of the budget, which returns when this ends.
  struct Refund {
    int64_t bytes = 0;
    void operator()(Device* device) const { device->reserved_ -= bytes; }
  };
  using Reservation = std::unique_ptr<Device, Refund>;

  // A profile numbers its threads from `first_worker`.
  Device(int number, DeviceSpec spec, int first_worker);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const std::string& name() const { return name_; }  // "device 0".
  const DeviceSpec& spec() const { return spec_; }
  int first_worker() const { return first_worker_; }
  int64_t free_bytes() const { return spec_.budget - reserved_; }

  // Throws a kLimit error if less is free.
  Reservation Reserve(int64_t bytes);

  // Starts its threads, unless they are running in this process. Throws if the system refuses.
  void Start();

  // After Start. The job runs on the device's cores, within the budget that is free, and must not throw.
  void Post(Job job);

 private:
  class Driver;

  static constexpr uint64_t kNever = UINT64_MAX;

  void AbandonDriverIfForked();

  const std::string name_;
  const DeviceSpec spec_;
  const int first_worker_;
  std::atomic<int64_t> reserved_ = 0;
  ForkSafeMutex mutex_;
  std::unique_ptr<Driver> driver_;
  std::atomic<uint64_t> generation_ = kNever;  // Of the process in which the driver runs.
};

}  // namespace tensorsan
