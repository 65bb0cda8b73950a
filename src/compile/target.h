#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "kernels/matmul.h"
#include "tensor/tensor.h"

namespace tensorsan {

enum class Fidelity {
  kFast,
  kExact,  // Each product is the definition's, and each node stays apart, so a fault shows where it is born.
};

// What all the kernels of one program share: the instruction set and the packed weights.
class Target {
 public:
  Target(kernels::Isa isa, Fidelity fidelity) : isa_(isa), fidelity_(fidelity) {}

  kernels::Isa isa() const { return isa_; }
  bool exact() const { return fidelity_ == Fidelity::kExact; }

  // Calls `pack` once for each weight and `form`, which lists whatever else decides the packing. The weight
  // must be a constant of the program's graph, since its address is the key.
  kernels::PackedWeightsPtr Packed(const Tensor& weight, std::vector<int64_t> form,
                                   FunctionRef<kernels::PackedWeightsPtr()> pack) {
    form.insert(form.end(), weight.shape().begin(), weight.shape().end());
    const std::lock_guard lock(mutex_);
    kernels::PackedWeightsPtr& packed = packed_[{weight.stored_data(), std::move(form)}];
    if (packed == nullptr) {
      packed = pack();
      weight.ReleasePages();
    }
    return packed;
  }

 private:
  kernels::Isa isa_;
  Fidelity fidelity_;
  ForkSafeMutex mutex_;
  std::map<std::pair<const void*, std::vector<int64_t>>, kernels::PackedWeightsPtr> packed_;
};

}  // namespace tensorsan
