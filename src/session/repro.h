#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "session/session.h"

namespace tensorsan {

struct Repro {
  std::string folder;
  int64_t nodes = 0;  // Constants do not count, here or in the original.
  int64_t original_nodes = 0;
  std::string command;  // Shows the fault, when it is run in the folder.
};

// Writes the smallest part of the model, and the smallest inputs, with which `finding` comes out again: see
// docs/repro.md. `finding` is one that Check gave for these inputs and options.
Repro WriteRepro(const Session& session, const std::vector<Tensor>& inputs, const CheckOptions& options,
                 const Finding& finding, const std::string& folder);

}  // namespace tensorsan
