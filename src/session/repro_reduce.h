#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "session/session.h"

namespace tensorsan {

// A model and inputs that have been seen to show a fault.
struct Witness {
  std::shared_ptr<const Session> session;
  std::vector<Tensor> inputs;
  Finding finding;
};

// The same kind and severity, at the same place.
bool IsSameFault(const Finding& a, const Finding& b);

// Those that are not constants, in regions too.
int64_t CountComputingNodes(const Graph& graph);

// Takes away nodes and elements for as long as a fresh check finds the fault. Nothing, if the whole model
// does not show it again.
std::optional<Witness> ReduceFault(const Session& session, const std::vector<Tensor>& inputs,
                                   const CheckOptions& options, const Finding& finding);

}  // namespace tensorsan
