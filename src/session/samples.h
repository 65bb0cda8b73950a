#pragma once

#include <string>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

// The inputs of one run, still on disk.
struct Sample {
  std::string path;                    // Of its file or its folder.
  std::vector<std::string> arguments;  // For ReadInputs.
};

struct SampleFolder {
  std::vector<Sample> samples;       // By name, with 9 before 10. There is at least one.
  std::vector<std::string> skipped;  // Files of no array format, and folders with no such file.
};

// Finds the samples in any layout of docs/cli.md, and reads none.
SampleFolder ListSamples(const Model& model, const std::string& folder);

// Errors name the sample.
std::vector<Tensor> ReadSample(const Model& model, const Sample& sample);

// Keeps few of many samples: the first ones, and those with the least and the greatest element of an input.
// So they imply the same ranges as all would.
class SampleDigest {
 public:
  void Add(const std::vector<Tensor>& inputs);
  std::vector<std::vector<Tensor>> Samples() const;

 private:
  struct Extreme {
    double value = 0;
    int64_t number = -1;
    std::vector<Tensor> inputs;
  };

  int64_t count_ = 0;
  std::vector<std::vector<Tensor>> first_;
  std::vector<Extreme> extremes_;  // Two for each input: of its negated elements, and of its elements.
};

}  // namespace tensorsan
