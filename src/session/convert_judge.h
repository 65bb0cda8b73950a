#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sanitize/checker.h"
#include "session/convert.h"

namespace tensorsan {

// What every run of a conversion needs.
struct Workshop {
  Workshop(SampleSource source, const ConvertOptions& options);

  void Progress(std::string_view activity, int64_t done = 0, int64_t total = 0) const;

  const SampleSource samples;
  const ConvertOptions& options;
  const kernels::Isa isa;
  ThreadPool pool;
  RunContext context;
};

struct Measurement {
  double error = 0;  // Infinite if there is a fault.
  std::string fault;
  std::vector<OutputError> outputs;
  std::vector<size_t> worst_samples;  // The few that erred most.
};

void RequireNoNan(const Model& model, const std::vector<Tensor>& outputs, std::string_view sample);

// Compares other models with the original, on chosen samples.
class Judge {
 public:
  // With `sanitizes`, models run with every 16-bit rounding, and must be clean under the sanitizer. The
  // original's own 16-bit floats are then taken as float32, so that it can be repaired. It must outlive this.
  Judge(const Model& original, bool sanitizes, Workshop& workshop);
  ~Judge();

  // Throws if the original fails on a sample, or gives a NaN and `allows_nan` is not set.
  void Prepare(const std::vector<size_t>& samples, bool allows_nan);

  // Whether the original's outputs have held anything to compare with.
  bool saw_an_element() const { return expected_bytes_ > 0; }

  // A `rough` measurement lets pass the findings that leave the outputs finite.
  Measurement Measure(const Model& model, const std::vector<size_t>& samples, std::string_view activity,
                      bool rough = false);

 private:
  std::vector<Tensor> Expected(size_t sample);

  Workshop& workshop_;
  bool sanitizes_;
  Model widened_;
  const Model& original_;
  Checker checker_;
  std::vector<std::vector<Tensor>> expected_;  // By sample, as far as there is room.
  size_t expected_bytes_ = 0;
};

}  // namespace tensorsan
