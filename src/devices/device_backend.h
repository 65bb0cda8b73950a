#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "base/fork.h"
#include "compile/backend.h"
#include "devices/device.h"
#include "devices/placement.h"

namespace tensorsan {

// Lowers models and places them on its devices: see docs/devices.md. Many threads may use it at once.
class DeviceBackend final : public Backend {
 public:
  explicit DeviceBackend(const std::vector<DeviceSpec>& specs);

  const std::vector<Device*>& devices() const { return devices_; }
  int threads() const;

  // That of the first model, once it is compiled.
  const DevicePlacement& placement() const { return first_placement_.value(); }

  // The model's weights stay reserved while the result lives. If it throws, nothing is reserved.
  std::unique_ptr<Runnable> Compile(Model model, kernels::Isa isa) override;

 private:
  std::deque<Device> owned_;
  std::vector<Device*> devices_;
  ForkSafeMutex mutex_;  // One model is placed at a time.
  std::optional<DevicePlacement> first_placement_;
};

}  // namespace tensorsan
