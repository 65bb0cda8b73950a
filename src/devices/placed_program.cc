#include "devices/placed_program.h"

#include <algorithm>
#include <numeric>

namespace tensorsan {

// Holds the replicas that have the fewest runs for each thread. Of equals it takes the strongest and then the
// first, so that a lone caller keeps its caches warm.
class PlacedProgram::Booking {
 public:
  Booking(const PlacedProgram& program, size_t count) : program_(program), chosen_(program.replicas_.size()) {
    std::iota(chosen_.begin(), chosen_.end(), 0);
    const std::lock_guard lock(program.mutex_);
    // The parent's runs will never end in a forked child.
    if (std::exchange(program.generation_, generation_) != generation_) std::ranges::fill(program.runs_, 0);
    std::ranges::stable_sort(chosen_, {}, [&](size_t replica) {
      const int64_t threads = std::max<int64_t>(program.replicas_[replica].threads(), 1);
      return std::pair(static_cast<double>(program.runs_[replica]) / static_cast<double>(threads), -threads);
    });
    chosen_.resize(count);
    std::ranges::sort(chosen_);
    for (const size_t replica : chosen_) ++program.runs_[replica];
  }
  Booking(const Booking&) = delete;
  Booking& operator=(const Booking&) = delete;
  ~Booking() {
    const std::lock_guard lock(program_.mutex_);
    if (program_.generation_ != generation_) return;
    for (const size_t replica : chosen_) --program_.runs_[replica];
  }

  const std::vector<size_t>& chosen() const { return chosen_; }

 private:
  const PlacedProgram& program_;
  const uint64_t generation_ = ForkGeneration();
  std::vector<size_t> chosen_;
};

PlacedProgram::PlacedProgram(std::unique_ptr<Graph> graph, const std::vector<Device*>& devices,
                             kernels::Isa isa, int folded_fault_flags,
                             std::vector<Device::Reservation> reservations)
    : graph_(std::move(graph)),
      folded_fault_flags_(folded_fault_flags),
      reservations_(std::move(reservations)) {
  const std::vector<Node*> nodes = graph_->nodes();
  if (nodes.size() == 1 && nodes[0]->As<Replicate>() != nullptr) {
    replicate_ = *nodes[0]->As<Replicate>();
    for (int64_t replica = 0; replica < replicate_.replicas; ++replica) {
      std::vector<Device*> list;
      for (const int64_t device : replicate_.DevicesOf(replica)) list.push_back(devices.at(device));
      replicas_.emplace_back(nodes[0]->region(0), list, isa);
    }
  } else {
    replicas_.emplace_back(*graph_, devices, isa);
  }
  runs_.resize(replicas_.size());
}

std::vector<Tensor> PlacedProgram::Run(const std::vector<Tensor>& arguments, RunContext& context) const {
  context.alarms.Add(nullptr, folded_fault_flags_);
  // Joining the parts of a cache would copy it, which growing it is meant to avoid.
  const int64_t rows = context.grow_caches ? 0 : replicate_.RowsOf(arguments);
  const Booking booking(*this, std::clamp<int64_t>(rows, 1, std::ssize(replicas_)));
  if (booking.chosen().size() > 1) return RunInParts(arguments, rows, booking.chosen(), context);
  AsyncRun run(context);
  return run.Await(replicas_[booking.chosen()[0]].Schedule(run, arguments));
}

std::vector<Tensor> PlacedProgram::RunInParts(const std::vector<Tensor>& arguments, int64_t rows,
                                              const std::vector<size_t>& chosen, RunContext& context) const {
  std::vector<int64_t> strengths;
  for (const size_t replica : chosen) strengths.push_back(std::max<int64_t>(replicas_[replica].threads(), 1));
  const std::vector<int64_t> shares = ShareRows(rows, strengths);
  const std::vector<std::vector<Tensor>> parts = replicate_.Cut(arguments, shares);
  const AsyncRun::Work join = [&shares](const std::vector<Tensor>& results, RunContext& host) {
    const auto allocate = [&](ElementType element, Shape shape) {
      return host.results.Uninitialized(element, std::move(shape));
    };
    return std::vector{JoinRows(results, shares, allocate)};
  };

  AsyncRun run(context);
  std::vector<AsyncValues> results(graph_->outputs().size());  // The parts of each.
  for (size_t part = 0; part < parts.size(); ++part) {
    const AsyncValues outputs = replicas_[chosen[part]].Schedule(run, parts[part]);
    for (size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
  }
  AsyncValues joined;
  for (AsyncValues& result : results) joined.push_back(run.Add(nullptr, std::move(result), 1, join)[0]);
  return run.Await(joined);
}

}  // namespace tensorsan
