#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "cli/commands.h"

namespace tensorsan {

// A model that is ready to run, and its inputs.
struct Job {
  std::unique_ptr<Session> session;
  std::vector<Tensor> inputs;
  double load_ms = 0;  // To read and compile the model.
};

// Whether the command chooses inputs itself, within ranges.
inline bool Searches(const Arguments& arguments) { return arguments.fuzz > 0 || arguments.prove; }

// Reads or generates the inputs before it compiles, so that a wrong one is refused at once. It generates none
// for a folder of samples, or for a search, whose ranges they might leave.
Job PrepareJob(const Arguments& arguments, Console& console);

ExitStatus StatusOf(const Outcome& outcome);

template <typename Action>
double MillisecondsOf(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace tensorsan
