#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"
#include "runtime/profile.h"
#include "sanitize/observer.h"
#include "sanitize/outcome.h"

namespace tensorsan {

struct SessionOptions {
  int threads = 0;          // Zero means one for each core that this process may use.
  bool self_check = false;  // Check our own kernels and planner: see docs/self-check.md.
  bool reference = false;   // Run on the reference evaluator: slow, and plainly right.
};

// A loaded model. Many threads may use it at once.
//
// `inputs` are in the order of model().inputs. One that has a default may be absent.
class Session {
 public:
  explicit Session(Model model, const SessionOptions& options = {});
  ~Session();

  const Model& model() const;
  int threads() const;
  std::string_view instruction_set() const;  // "avx2".

  // Finds only the faults that stop a run: an index out of bounds, an integer division by zero, a bad shape.
  Outcome Run(const std::vector<Tensor>& inputs, Profile* profile = nullptr) const;

  Outcome Check(const std::vector<Tensor>& inputs, const CheckOptions& options = {}) const;

  // See sanitize/observer.h.
  std::vector<Tensor> Observe(const std::vector<Tensor>& inputs, const Observer& observer) const;

  // The graph that the tuned path runs when no default is overridden.
  const Graph& LoweredGraph() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorsan
