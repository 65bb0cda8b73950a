#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/fork.h"
#include "compile/backend.h"
#include "devices/replica.h"
#include "ops/devices.h"

namespace tensorsan {

// A placed graph, bound to its devices.
class PlacedProgram final : public Runnable {
 public:
  // The graph is one Replicate of its arguments, or holds none. The devices must outlive this.
  PlacedProgram(std::unique_ptr<Graph> graph, const std::vector<Device*>& devices, kernels::Isa isa,
                int folded_fault_flags, std::vector<Device::Reservation> reservations);

  const Graph& graph() const override { return *graph_; }
  std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) const override;

 private:
  class Booking;

  std::vector<Tensor> RunInParts(const std::vector<Tensor>& arguments, int64_t rows,
                                 const std::vector<size_t>& chosen, RunContext& context) const;

  std::unique_ptr<Graph> graph_;
  int folded_fault_flags_;
  std::vector<Device::Reservation> reservations_;
  Replicate replicate_;  // Splits nothing if the graph has none.
  std::deque<Replica> replicas_;

  mutable ForkSafeMutex mutex_;        // Of the members below.
  mutable std::vector<int64_t> runs_;  // Those under way on each replica.
  mutable uint64_t generation_ = ForkGeneration();
};

}  // namespace tensorsan
