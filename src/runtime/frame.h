#pragma once

#include <cstddef>
#include <vector>

#include "runtime/schedule.h"

namespace tensorsan {

// The memory of one run of a schedule.
class Frame {
 public:
  Frame(const Schedule& schedule, const std::vector<Tensor>& arguments, RunContext& context);

  // Leaves the step's fault flags raised.
  void Run(const Step& step);

  std::byte* arena() const { return arena_; }
  const std::byte* Address(const View& view) const;
  std::vector<Tensor> Borrow(const std::vector<View>& views) const;
  std::vector<Tensor> TakeResults() { return std::move(results_); }

 private:
  const Tensor& Holder(const Buffer& buffer) const;
  void RunOnReference(const Step& step) const;

  const Schedule& schedule_;
  const std::vector<Tensor>& arguments_;
  RunContext& context_;
  std::byte* arena_;
  std::vector<Tensor> results_;
};

}  // namespace tensorsan
