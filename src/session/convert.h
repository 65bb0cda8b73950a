#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"
#include "session/input_sizes.h"

// Writes a model in narrower types, if it then still gives its results: see docs/precision.md.
namespace tensorsan {

// Samples are read when they are needed, and several times.
struct SampleSource {
  std::vector<std::string> names;  // For messages.
  std::function<std::vector<Tensor>(size_t)> read;
};

struct ConvertOptions {
  std::string to;        // One of ConvertTargets().
  SampleSource samples;  // If there are none, one is generated, except for "int8".
  SizeSettings dims;     // Of that one.

  // Each of these has a default, and the last three are refused with a target that they do not concern.
  std::optional<double> tolerance;
  std::optional<std::string> calibration;  // "minmax", "percentile" or "mse".
  std::optional<int64_t> block_size;
  bool narrow_io = false;

  int threads = 0;

  // A total of zero means that it is unknown. It may throw, to cancel.
  std::function<void(std::string_view activity, int64_t done, int64_t total)> progress;
};

struct ConvertTarget {
  std::string_view name;
  double default_tolerance;
};

const std::vector<ConvertTarget>& ConvertTargets();

// How far an output has moved, over all the samples that were measured.
struct OutputError {
  std::string name;
  double largest = 0;  // The largest difference, as a share of the largest value.
  double rms = 0;      // The root mean square of the differences, as a share of that of the values.
  double cosine = 1;   // The least of any sample.
};

// Nodes that stay in float32.
struct KeptWide {
  enum class Cause { kRange, kAccuracy, kUnreached };

  Cause cause = Cause::kRange;
  std::string reason;  // Safe to print.
  Provenance nodes;
};

struct ClampedConstant {
  OriginPtr origin;
  double from = 0;
  double to = 0;
  int64_t count = 0;  // Of elements.
};

struct Conversion {
  std::string to;
  double tolerance = 0;

  bool generated = false;  // Whether the one sample was.
  int64_t calibration_samples = 0;
  int64_t measured_samples = 0;
  bool held_out = true;  // No measured sample has set a scale.

  // The greater of `largest` and `rms`, for the worst output. If the conversion failed, these are of the best
  // model that was tried.
  double error = 0;
  std::vector<OutputError> outputs;
  int64_t trials = 0;  // The models that were built and run.

  // The nodes that the target concerns, and the elements of float32 constants.
  int64_t nodes = 0;
  int64_t narrow_nodes = 0;
  int64_t weights = 0;
  int64_t narrow_weights = 0;
  int64_t weight_bytes_before = 0;
  int64_t weight_bytes_after = 0;
  int64_t casts = 0;

  std::vector<KeptWide> kept;
  std::vector<ClampedConstant> clamps;
  std::vector<std::string> fixed_inputs;  // They had defaults, and are now constants.

  // If the tolerance cannot hold, this says why, and no file is written.
  std::string failure;
  std::string remedy;
  std::vector<std::string> files;  // The model's first.
};

// Throws for bad options or samples, and if `model` itself fails on a sample.
Conversion ConvertModel(const Model& model, const std::string& path, const ConvertOptions& options);

// The samples of a folder, in any layout of docs/cli.md. `model` must outlive them.
SampleSource SamplesIn(const Model& model, const std::string& folder, std::vector<std::string>& skipped);

// The text is empty for a failure.
std::string ConversionAsText(const Conversion& conversion);
std::string ConversionAsJson(const Conversion& conversion);

}  // namespace tensorsan
