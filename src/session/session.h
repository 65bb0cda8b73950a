#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"
#include "runtime/profile.h"
#include "sanitize/observer.h"
#include "sanitize/outcome.h"

namespace tensorsan {

struct DevicePlacement;

struct SessionOptions {
  int threads = 0;          // Zero means one for each core that this process may use.
  bool self_check = false;  // Check our own kernels and planner: see docs/self-check.md.
  bool reference = false;   // Run on the reference evaluator: slow, and plainly right.

  // Sets of cores to run on, such as "numa" or "0-3:2G,4-7:2G": see docs/devices.md. Empty means none.
  std::string devices;
};

struct RunOptions {
  Profile* profile = nullptr;  // If set, each step adds its time.

  // Asked between steps, on the calling thread, so it must be quick. If it says yes, the run throws
  // kCancelled.
  std::function<bool()> should_stop;

  // For `Run`: an output that joins new rows to an input may come back as a cache (tensor/cache.h). Given as
  // that input of the next run, it grows in place.
  bool grow_caches = false;
};

// A loaded model. Many threads may use it at once, and a forked child may go on using it.
//
// `inputs` are in the order of model().inputs. One that has a default may be absent. An output may share
// its elements with an input, a weight or another output. A model's state (Port::feeds) lasts from one run to
// the next, unless the caller gives that input; the runs of such a model take turns.
class Session {
 public:
  explicit Session(Model model, const SessionOptions& options = {});
  ~Session();

  const Model& model() const;
  int threads() const;
  std::string_view instruction_set() const;  // "avx2".

  // Finds only the faults that stop a run: an index out of bounds, an integer division by zero, a bad shape.
  // An input that is moved in, and that is the sole owner of its memory, may lend it to an output.
  Outcome Run(std::vector<Tensor> inputs, const RunOptions& options = {}) const;

  Outcome Check(const std::vector<Tensor>& inputs, const CheckOptions& options = {},
                const RunOptions& run_options = {}) const;

  // Goes back through the run that had these inputs and this Outcome::run. `cotangents` has one for each
  // output, or an absent tensor. Gives the gradients at the positions `wanted`, which count the inputs and
  // then the outputs. That of an output includes its own cotangent.
  std::vector<Tensor> PullBack(const std::vector<Tensor>& inputs, uint64_t run,
                               const std::vector<Tensor>& cotangents, const std::vector<size_t>& wanted,
                               const RunOptions& options = {}) const;

  // See sanitize/observer.h.
  std::vector<Tensor> Observe(const std::vector<Tensor>& inputs, const Observer& observer) const;

  // The graph that the tuned path runs when no default is overridden.
  const Graph& LoweredGraph() const;

  // Where the nodes run, and why: see devices/placement.h. Null without devices.
  const DevicePlacement* placement() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tensorsan
