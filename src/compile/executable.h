#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "compile/backend.h"
#include "compile/program.h"
#include "ir/model.h"

namespace tensorsan {

// A model's tuned path. A program takes the defaults as constants and trusts the names of the inputs' sizes,
// so inputs that override a default, or that belie a name, get another program.
class Executable {
 public:
  // The model and the backend must outlive this. Without a backend, a run uses its context's pool.
  Executable(const Model& model, kernels::Isa isa, Backend* backend = nullptr);

  const Graph& usual_graph() const { return usual_->graph(); }

  // The inputs have passed RequireFittingInputs. One that is absent takes its default.
  std::vector<Tensor> Run(const std::vector<Tensor>& inputs, RunContext& context);

 private:
  struct Assumptions {
    std::vector<bool> given;
    bool names_hold = true;
    auto operator<=>(const Assumptions&) const = default;
  };

  struct Axis {
    size_t input;
    size_t axis;
  };

  bool NamesHold(const std::vector<Tensor>& inputs) const;
  const Runnable& ProgramFor(const Assumptions& assumptions);

  const Model& model_;
  kernels::Isa isa_;
  Backend* backend_;
  std::vector<size_t> always_given_;  // Inputs whose defaults come as arguments.
  std::map<std::string, std::vector<Axis>> axes_by_name_;
  ForkSafeMutex mutex_;
  std::map<Assumptions, std::unique_ptr<Runnable>> programs_;
  const Runnable* usual_;
  bool has_defaults_;
};

// Throws unless each input has its declared element type, rank and fixed sizes, or is absent and has a
// default.
void RequireFittingInputs(const Model& model, const std::vector<Tensor>& inputs);

}  // namespace tensorsan
