#include "runtime/kernel_trial.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>

#include "base/arithmetic.h"
#include "base/float_flags.h"

namespace tensorsan {
namespace {

class Trial final : public kernels::Workers {
 public:
  Trial(const Step& step, const TrialConditions& conditions, std::deque<GuardedPages>& memory)
      : step_(step), conditions_(conditions), memory_(memory), random_(conditions.seed) {}

  StepEffects Run(const std::vector<Tensor>& inputs) {
    worker_scratch_ = Place("worker scratch", kernels::kWorkerScratchBytes);
    // Scratch is aligned, so a few bytes may part it from the guard. Their poison must stay.
    const size_t scratch_bytes = step_.scratch_bytes();
    const std::span scratch = Poisoned(Place("scratch", scratch_bytes, kAlignment));
    const std::vector<const void*> sources = PlaceInputs(inputs);
    const std::vector<void*> targets = PlaceOutputs();

    const auto run = [&] { step_.kernel->Run({sources, targets, scratch.data(), *this}); };
    if (const std::optional<const void*> address = CatchMemoryFault(run)) FailAt(*address);
    StepEffects effects{.fault_flags = TakeFaultFlags()};

    for (const std::byte& spare : scratch.subspan(scratch_bytes)) {
      if (spare != conditions_.poison) FailAt(&spare);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i] || inputs[i].size() == 0) continue;
      if (std::memcmp(sources[i], inputs[i].data(), inputs[i].byte_size()) != 0) {
        Fail(ErrorKind::kInternal, "self-check: {} writes to its input {}", Describe(step_), i);
      }
    }
    for (size_t i = 0; i < step_.outputs.size(); ++i) {
      const View& view = step_.outputs[i];
      effects.outputs.push_back(Tensor::Borrow(view.element, view.shape, targets[i]).Clone());
    }
    return effects;
  }

  int size() const override { return conditions_.workers; }

  void For(int64_t count, Task task) override {
    order_.resize(count);
    std::iota(order_.begin(), order_.end(), 0);
    std::shuffle(order_.begin(), order_.end(), random_);
    if (conditions_.reverse_tasks) std::ranges::reverse(order_);
    for (const int64_t index : order_) task(index, Poisoned(worker_scratch_).data());
  }

 private:
  struct Placement {
    std::string name;
    const std::byte* begin;
    size_t bytes;
  };

  // Returns the bytes with the padding that aligns them.
  std::span<std::byte> Place(std::string name, size_t bytes, size_t alignment = 1) {
    if (placements_.size() == memory_.size()) memory_.emplace_back();
    const size_t padded = RoundUp(bytes, alignment);
    const std::span pages = memory_[placements_.size()].Reserve(padded);
    const std::span block = conditions_.guard_ends ? pages.last(padded) : pages.first(padded);
    placements_.push_back({std::move(name), block.data(), bytes});
    return block;
  }

  std::span<std::byte> Poisoned(std::span<std::byte> block) const {
    std::memset(block.data(), static_cast<int>(conditions_.poison), block.size());
    return block;
  }

  std::vector<const void*> PlaceInputs(const std::vector<Tensor>& inputs) {
    std::vector<const void*> addresses(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      const std::span block = Place(Format("input {}", i), inputs[i].byte_size());
      std::copy_n(inputs[i].data(), block.size(), block.data());
      addresses[i] = block.data();
    }
    return addresses;
  }

  std::vector<void*> PlaceOutputs() {
    std::vector<void*> addresses;
    for (const View& view : step_.outputs) {
      addresses.push_back(Poisoned(Place(Format("output {}", addresses.size()), view.byte_size())).data());
    }
    if (step_.gauge) addresses.push_back(new (Place("gauge", sizeof(float)).data()) float{0});
    return addresses;
  }

  [[noreturn]] void FailAt(const void* address) const {
    for (size_t i = 0; i < placements_.size(); ++i) {
      if (!memory_[i].Surrounds(address)) continue;
      const auto& [name, begin, bytes] = placements_[i];
      const ptrdiff_t offset = static_cast<const std::byte*>(address) - begin;
      Fail(ErrorKind::kInternal, "self-check: {} reaches {} of its {}, at byte {} of {}", Describe(step_),
           offset < 0 ? "before the start" : "past the end", name, offset, bytes);
    }
    Fail(ErrorKind::kInternal, "self-check: {} touches memory far from all its buffers", Describe(step_));
  }

  const Step& step_;
  const TrialConditions& conditions_;
  std::deque<GuardedPages>& memory_;
  std::mt19937_64 random_;
  std::vector<Placement> placements_;  // One for each of the first entries of memory_.
  std::span<std::byte> worker_scratch_;
  std::vector<int64_t> order_;  // Not local to For, which a fault leaves without unwinding.
};

}  // namespace

StepEffects TryKernel(const Step& step, const std::vector<Tensor>& inputs, const TrialConditions& conditions,
                      std::deque<GuardedPages>& memory) {
  return Trial(step, conditions, memory).Run(inputs);
}

}  // namespace tensorsan
