#pragma once

#include <string>
#include <vector>

#include "cli/job.h"
#include "session/input_ranges.h"
#include "session/merged_runs.h"

namespace tensorsan {

// The runs of `check`: the inputs of -i or the samples of --data, and then the cases of --fuzz.
class CheckRuns {
 public:
  CheckRuns(const Arguments& arguments, const Job& job, Console& console)
      : arguments_(arguments), job_(job), console_(console) {}

  // Also proves, if that is asked for.
  CheckReport Run();

  const MergedRuns& merged() const { return merged_; }
  const std::vector<std::string>& facts() const { return facts_; }  // "12 samples", for a page's head.

  static bool IsFuzzed(const Finding& finding);

 private:
  std::vector<std::vector<Tensor>> CheckInputs();
  std::vector<std::vector<Tensor>> CheckFolder();
  void CheckFuzzed(const std::vector<std::vector<Tensor>>& samples, const InputRanges& ranges);
  void Conclude(const std::string& fact, int64_t failed);

  const Arguments& arguments_;
  const Job& job_;
  Console& console_;
  MergedRuns merged_;
  std::vector<std::string> facts_;
};

}  // namespace tensorsan
