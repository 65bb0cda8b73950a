#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <functional>
#include <memory>

#include "ports.h"
#include "session/session.h"

namespace tensorsan::python {

// Stops the runs that were given it, from any thread.
struct StopFlag {
  std::atomic<bool> raised = false;
};

// A session as Python holds it.
class LoadedModel {
 public:
  LoadedModel(std::shared_ptr<const Session> session, bool exact_types)
      : session_(std::move(session)), ports_(session_->model(), exact_types) {}

  const std::shared_ptr<const Session>& session() const { return session_; }
  const Ports& ports() const { return ports_; }

  // Sees a run that has reached its end, without the GIL.
  using Recorder = std::function<void(const std::vector<Tensor>& inputs, const Outcome& outcome)>;

  // The named outputs. A fault that stops the run raises FindingError.
  nb::list Run(nb::handle names, const nb::dict& values, const StopFlag* stop, bool grow_caches,
               const Recorder& record = {}) const;

  // Runs behind the screen. Gives the outputs of an ordinary run, and a Report if there are findings.
  nb::tuple Watch(nb::handle names, const nb::dict& values, const StopFlag* stop, ElementType as) const;

 private:
  std::shared_ptr<const Session> session_;
  Ports ports_;
};

}  // namespace tensorsan::python
