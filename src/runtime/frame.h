#pragma once

#include <cstddef>
#include <vector>

#include "runtime/schedule.h"

namespace tensorsan {

// The memory of one run of a schedule.
class Frame {
 public:
  Frame(const Schedule& schedule, const std::vector<Tensor>& arguments, RunContext& context);

  // Leaves the step's fault flags raised. Threads of different numbers may run steps at once.
  void Run(const Step& step, kernels::Workers& workers, int thread);
  void Run(const Step& step) { Run(step, context_, 0); }

  bool reuses_an_argument() const { return reuses_an_argument_; }
  std::byte* arena() const { return arena_; }
  const std::byte* Address(const View& view) const;
  std::vector<Tensor> Borrow(const std::vector<View>& views) const;
  std::vector<Tensor> TakeResults() { return std::move(results_); }

 private:
  void PlaceResults();
  const Tensor& Holder(const Buffer& buffer) const;
  void RunOnReference(const Step& step) const;

  const Schedule& schedule_;
  const std::vector<Tensor>& arguments_;
  RunContext& context_;
  std::byte* arena_;
  std::vector<Tensor> results_;
  bool reuses_an_argument_ = false;
};

}  // namespace tensorsan
