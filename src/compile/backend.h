#pragma once

#include <memory>
#include <vector>

#include "ir/model.h"
#include "runtime/run_context.h"

namespace tensorsan {

// What a backend makes of a model. Many threads may run it at once, each with its own context.
class Runnable {
 public:
  virtual ~Runnable() = default;

  virtual const Graph& graph() const = 0;

  // The fault flags end up among the context's alarms.
  virtual std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) const = 0;
};

// Takes the tuned path elsewhere than to the caller's own pool.
class Backend {
 public:
  virtual ~Backend() = default;

  // No input has a default, and every run has the declared types. The backend must outlive the result.
  virtual std::unique_ptr<Runnable> Compile(Model model, kernels::Isa isa) = 0;
};

}  // namespace tensorsan
