#include "devices/device_backend.h"

#include <algorithm>

#include "base/float_flags.h"
#include "devices/clusters.h"
#include "devices/placed_program.h"
#include "ir/verifier.h"
#include "passes/pipeline.h"

namespace tensorsan {
namespace {

constexpr int64_t kUsualSize = 64;  // Of an open axis other than the batch.

std::string DescribeRows(const Rows& rows, bool has_state) {
  if (has_state) return "the model has state, so its runs take turns";
  return rows.independent() ? "the rows of a batch are independent"
                            : "a batch cannot be split: " + rows.obstacle;
}

// A guess at the sizes must refuse no model, since each run is held to the budget anyway.
Arrangement ArrangeForSomeSize(const Graph& graph, const Workload& usual, const Rows& rows, bool has_state,
                               const std::vector<Offer>& offers, DevicePlacement& record) {
  try {
    return Arrange(usual, rows, has_state, offers, record);
  } catch (const Error&) {
    const Workload least(graph, 1);
    if (least.working_bytes >= usual.working_bytes) throw;
    record.reasons.push_back(
        Format("nothing fits with open sizes of {}, so they are taken as 1", kUsualSize));
    return Arrange(least, rows, has_state, offers, record);
  }
}

void ForEachSeat(const Arrangement& arrangement, FunctionRef<void(int64_t device, size_t place)> visit) {
  const std::vector<size_t>& places = arrangement.assignment.places;
  for (size_t place = 0; place < arrangement.assignment.loads.size(); ++place) {
    if (std::ranges::find(places, place) == places.end()) continue;
    for (const std::vector<int64_t>& list : arrangement.replicas) visit(list[place], place);
  }
}

// Reserves and starts the devices that have work. One that cannot start leaves the offers, and the others'
// reservations are rolled back.
std::optional<std::vector<Device::Reservation>> Bind(const Arrangement& arrangement,
                                                     const std::vector<Device*>& devices,
                                                     std::vector<Offer>& offers, DevicePlacement& record) {
  std::vector<Device::Reservation> reservations;
  ForEachSeat(arrangement, [&](int64_t device, size_t place) {
    reservations.push_back(devices[device]->Reserve(arrangement.assignment.loads[place].weight_bytes));
  });
  const size_t offered = offers.size();
  ForEachSeat(arrangement, [&](int64_t device, size_t /*place*/) {
    try {
      devices[device]->Start();
    } catch (const Error& error) {
      std::erase_if(offers, [&](const Offer& offer) { return offer.device == device; });
      if (offers.empty()) throw;
      record.whole[device] = {"cannot start"};
      record.reasons.push_back("rolled back: " + error.message());
    }
  });
  if (offers.size() < offered) return std::nullopt;
  record.replicas = arrangement.replicas;
  ForEachSeat(arrangement, [&](int64_t device, size_t place) {
    record.devices[device].weight_bytes = arrangement.assignment.loads[place].weight_bytes;
    record.devices[device].working_bytes = arrangement.assignment.loads[place].working_bytes;
  });
  return reservations;
}

}  // namespace

DeviceBackend::DeviceBackend(const std::vector<DeviceSpec>& specs) {
  for (const DeviceSpec& spec : specs)
    devices_.push_back(&owned_.emplace_back(static_cast<int>(devices_.size()), spec, threads()));
}

int DeviceBackend::threads() const {
  int threads = 0;
  for (const Device* device : devices_) threads += device->spec().threads;
  return threads;
}

std::unique_ptr<Runnable> DeviceBackend::Compile(Model model, kernels::Isa isa) {
  const bool has_state =
      std::ranges::any_of(model.outputs, [](const Port& port) { return !port.feeds.empty(); });
  const Rows rows = devices_.size() > 1 && !has_state ? FindRows(model) : Rows{"there is one device"};
  const int folded_fault_flags = FaultFlagsOf([&] { RunPipeline(*model.graph, Need::kOptional); });
  const Workload workload(*model.graph, kUsualSize);

  const std::lock_guard lock(mutex_);
  DevicePlacement record{.whole = std::vector<DeviceVerdict>(devices_.size()),
                         .reasons = {DescribeRows(rows, has_state)}};
  std::vector<Offer> offers;
  for (const Device* device : devices_) {
    record.devices.push_back({device->spec()});
    offers.push_back(
        {std::ssize(offers), {device->spec().threads, device->spec().budget, device->free_bytes()}});
  }
  Arrangement arrangement;
  std::optional<std::vector<Device::Reservation>> reservations;
  try {
    while (!reservations) {
      arrangement = ArrangeForSomeSize(*model.graph, workload, rows, has_state, offers, record);
      reservations = Bind(arrangement, devices_, offers, record);
    }
  } catch (const Error& error) {
    throw error.Within(
        Format("cannot place {}{}", first_placement_ ? "a second program for " : "", Printable(model.path)));
  }
  std::unique_ptr<Graph> graph =
      FormClusters(*model.graph, workload, arrangement, rows.batched_inputs, record);
  try {
    Verify(*graph);
  } catch (const Error& error) {
    Fail(ErrorKind::kInternal, "internal error: after placement: {}", error.message());
  }
  auto program = std::make_unique<PlacedProgram>(std::move(graph), devices_, isa, folded_fault_flags,
                                                 *std::move(reservations));
  if (!first_placement_) first_placement_ = std::move(record);
  return program;
}

}  // namespace tensorsan
