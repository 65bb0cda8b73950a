#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "compile/program.h"
#include "ir/model.h"

namespace tensorsan {

// A model's tuned path. A program takes the defaults as constants and trusts the names of the inputs' sizes,
// so inputs that override a default, or that belie a name, get another program.
class Executable {
 public:
  // The model must outlive this.
  Executable(const Model& model, kernels::Isa isa);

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
  const Program& ProgramFor(const Assumptions& assumptions);

  const Model& model_;
  kernels::Isa isa_;
  std::map<std::string, std::vector<Axis>> axes_by_name_;
  ForkSafeMutex mutex_;
  std::map<Assumptions, std::unique_ptr<Program>> programs_;
  const Program* usual_;
  bool has_defaults_;
};

// Throws unless each input has its declared element type, rank and fixed sizes, or is absent and has a
// default.
void RequireFittingInputs(const Model& model, const std::vector<Tensor>& inputs);

}  // namespace tensorsan
