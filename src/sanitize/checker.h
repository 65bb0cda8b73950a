#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "compile/executable.h"
#include "sanitize/observer.h"
#include "sanitize/outcome.h"

namespace tensorsan {

// Runs a model behind the screen, and diagnoses it when that trips. Many threads may use it at once.
class Checker {
 public:
  // The model and the backend must outlive it. With `reference`, plain runs use the reference evaluator. A
  // backend takes the runs behind the screen, but no diagnosis.
  Checker(const Model& model, kernels::Isa isa, bool reference, Backend* backend = nullptr);
  ~Checker();

  const Graph& LoweredGraph() const;

  // Diagnoses only a run that stops.
  Outcome Run(const std::vector<Tensor>& inputs, RunContext& context);

  Outcome Check(const std::vector<Tensor>& inputs, const CheckOptions& options, RunContext& context);

  std::vector<Tensor> Observe(const std::vector<Tensor>& inputs, const Observer& observer,
                              RunContext& context);

 private:
  class Subject;

  Subject& SubjectFor(ElementType as, bool clamp);
  double DistanceFromWideRun(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                             RunContext& context);
  bool WeightsHoldNan();

  const Model& model_;
  const kernels::Isa isa_;
  Backend* const backend_;
  const bool is_narrow_;
  std::unique_ptr<Subject> plain_;
  ForkSafeMutex mutex_;
  std::map<std::pair<ElementType, bool>, std::unique_ptr<Subject>> simulated_;
  std::once_flag weights_scanned_;
  bool weights_hold_nan_ = false;
};

}  // namespace tensorsan
