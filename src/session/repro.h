#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "session/session.h"

namespace tensorsan {

inline constexpr const char* kReproCaseFolder = "case";

struct Repro {
  std::string folder;
  std::string case_folder;  // Holds the whole model's inputs, if they were asked for.
  int64_t nodes = 0;        // Constants do not count, here or in the original.
  int64_t original_nodes = 0;
  std::string command;  // Shows the fault, when it is run in the folder.
};

// Writes the smallest part of the model, and the smallest inputs, with which `finding` comes out again: see
// docs/repro.md. `finding` is one that Check gave for these inputs and options. Throws a kLimit error if the
// files would take more than `most_bytes`.
Repro WriteRepro(const Session& session, const std::vector<Tensor>& inputs, const CheckOptions& options,
                 const Finding& finding, const std::string& folder, bool save_case,
                 int64_t most_bytes = INT64_MAX);

// At least the size of the tensor's file in a repro.
int64_t StoredBytes(const Tensor& tensor);

// Removes those files of a repro that are as they were written, and the folder if that empties it.
void RemoveRepro(const std::string& folder);

}  // namespace tensorsan
