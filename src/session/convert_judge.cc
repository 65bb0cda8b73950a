#include "session/convert_judge.h"

#include <algorithm>
#include <cmath>

#include "ops/draw_scope.h"
#include "sanitize/screen.h"
#include "sanitize/simulation.h"
#include "session/chosen_isa.h"
#include "session/diff_distance.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

constexpr size_t kMostExpectedBytes = size_t{1} << 30;
constexpr size_t kWorstSamples = 2;

double Share(double part, double whole) { return whole > 0 ? part / whole : part; }

// One output's sums, over one sample or several. Masks and stored infinities agree, as in `diff`.
class Tally {
 public:
  Tally() = default;

  Tally(const Tensor& expected, const Tensor& actual) {
    if (expected.shape() != actual.shape() || HoldsStrings(expected) != HoldsStrings(actual)) {
      difference_peak_ = INFINITY;
    } else if (IsFloat(expected.element())) {
      AddFloats(expected, actual);
    } else {
      discrete_ = expected.size();
      changed_ = MeasureDistance(expected, actual).error * discrete_;
    }
  }

  void Add(const Tally& other) {
    peak_ = std::max(peak_, other.peak_);
    difference_peak_ = std::max(difference_peak_, other.difference_peak_);
    energy_ += other.energy_;
    difference_energy_ += other.difference_energy_;
    cosine_ = std::min(cosine_, other.cosine_);
    discrete_ += other.discrete_;
    changed_ += other.changed_;
  }

  OutputError ErrorOf(std::string name) const {
    if (std::isinf(difference_peak_)) return {std::move(name), INFINITY, INFINITY, 0};
    if (discrete_ > 0) return {std::move(name), changed_ / discrete_, changed_ / discrete_};
    return {std::move(name), Share(difference_peak_, peak_), std::sqrt(Share(difference_energy_, energy_)),
            cosine_};
  }

  // How much this sample adds to the error of `all`.
  double PartIn(const Tally& all) const {
    if (std::isinf(difference_peak_)) return INFINITY;
    if (std::isinf(all.difference_peak_)) return 0;
    return std::max({Share(difference_peak_, all.peak_), std::sqrt(Share(difference_energy_, all.energy_)),
                     Share(changed_, discrete_)});
  }

 private:
  void AddFloats(const Tensor& expected, const Tensor& actual) {
    const Tensor wide = Convert(expected, ElementType::kF64);
    const Tensor gaps = AddDifference(Tensor::Zeros(ElementType::kF64, expected.shape()), expected, actual);
    const std::span<const double> values = wide.values<double>();
    const std::span<const double> differences = gaps.values<double>();
    peak_ = LargestMagnitude(expected);
    double cross = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double value = std::abs(values[i]) <= peak_ ? values[i] : 0;
      const double difference = differences[i];
      // AddDifference gives the new value itself where only one of the two is finite.
      const bool broke = !std::isfinite(difference) || (!std::isfinite(values[i]) && difference != 0);
      difference_peak_ = broke ? INFINITY : std::max(difference_peak_, std::abs(difference));
      if (broke) return;
      energy_ += value * value;
      difference_energy_ += difference * difference;
      cross += value * difference;
    }
    const double norms = std::sqrt(energy_ * std::max(energy_ + 2 * cross + difference_energy_, 0.0));
    if (difference_energy_ > 0) cosine_ = norms > 0 ? std::min((energy_ + cross) / norms, 1.0) : 0;
  }

  double peak_ = 0;
  double difference_peak_ = 0;
  double energy_ = 0;
  double difference_energy_ = 0;
  double cosine_ = 1;
  double discrete_ = 0;
  double changed_ = 0;
};

std::string FirstError(const Outcome& outcome) {
  const auto finding = std::ranges::find(outcome.findings, Severity::kError, &Finding::severity);
  if (finding == outcome.findings.end()) return {};
  return Format("{} at {}", Printable(finding->message), Quoted(finding->origin.name));
}

std::vector<size_t> WorstOf(const std::vector<size_t>& samples,
                            const std::vector<std::vector<Tally>>& tallies,
                            const std::vector<Tally>& totals) {
  std::vector<std::pair<double, size_t>> parts;
  for (size_t i = 0; i < samples.size(); ++i) {
    double part = 0;
    for (size_t output = 0; output < totals.size(); ++output)
      part = std::max(part, tallies[i][output].PartIn(totals[output]));
    parts.emplace_back(-part, samples[i]);
  }
  std::ranges::sort(parts);
  std::vector<size_t> worst;
  for (size_t i = 0; i < std::min(kWorstSamples, parts.size()); ++i) worst.push_back(parts[i].second);
  return worst;
}

}  // namespace

Workshop::Workshop(SampleSource source, const ConvertOptions& options)
    : samples(std::move(source)),
      options(options),
      isa(ChosenIsa()),
      pool(options.threads > 0 ? options.threads : AvailableCores()),
      context(pool) {}

void Workshop::Progress(std::string_view activity, int64_t done, int64_t total) const {
  if (options.progress) options.progress(activity, done, total);
}

void RequireNoNan(const Model& model, const std::vector<Tensor>& outputs, std::string_view sample) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!HoldsNan(outputs[i])) continue;
    throw Error(ErrorKind::kInvalid,
                Format("{} itself gives NaN in output {} on {}, so no conversion can be verified",
                       Printable(model.path), Quoted(model.outputs[i].name), Printable(sample)),
                "`tensorsan check` finds the node that makes it");
  }
}

Judge::Judge(const Model& original, bool sanitizes, Workshop& workshop)
    : workshop_(workshop),
      sanitizes_(sanitizes),
      widened_(sanitizes && HasNarrowFloats(original) ? Simulate(original, ElementType::kF32, false).model
                                                      : Model()),
      original_(widened_.graph != nullptr ? widened_ : original),
      checker_(original_, workshop.isa, /*reference=*/false),
      expected_(workshop.samples.names.size()) {}

Judge::~Judge() = default;

std::vector<Tensor> Judge::Expected(size_t sample) {
  if (!expected_[sample].empty()) return expected_[sample];
  const std::vector<Tensor> inputs = workshop_.samples.read(sample);
  const DrawScope draws(sample);
  Outcome outcome = checker_.Run(inputs, workshop_.context);
  if (const std::string fault = FirstError(outcome); !fault.empty()) {
    throw Error(ErrorKind::kInvalid,
                Format("{} itself fails on {}: {}", Printable(original_.path),
                       Printable(workshop_.samples.names[sample]), fault),
                "`tensorsan check` explains the fault; convert with inputs that the model accepts");
  }
  for (Tensor& output : outcome.outputs) {
    output = OwningStrings(output);
    expected_bytes_ += output.byte_size();
  }
  if (expected_bytes_ <= kMostExpectedBytes) expected_[sample] = outcome.outputs;
  return outcome.outputs;
}

void Judge::Prepare(const std::vector<size_t>& samples, bool allows_nan) {
  for (size_t i = 0; i < samples.size(); ++i) {
    workshop_.Progress("running the original", i, samples.size());
    const std::vector<Tensor> outputs = Expected(samples[i]);
    if (!allows_nan) RequireNoNan(original_, outputs, workshop_.samples.names[samples[i]]);
  }
}

Measurement Judge::Measure(const Model& model, const std::vector<size_t>& samples, std::string_view activity,
                           bool rough) {
  Checker checker(model, workshop_.isa, /*reference=*/false);
  const CheckOptions check{.tolerance = rough ? INFINITY : CheckOptions().tolerance};
  std::vector<Tally> totals(model.outputs.size());
  std::vector<std::vector<Tally>> tallies;
  for (const size_t sample : samples) {
    workshop_.Progress(activity, std::ssize(tallies), samples.size());
    const std::vector<Tensor> expected = Expected(sample);
    std::vector<Tensor> inputs = workshop_.samples.read(sample);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ElementType declared = model.inputs[i].declared.element;
      if (IsFloat(inputs[i].element()) && IsFloat(declared)) inputs[i] = Convert(inputs[i], declared);
    }
    const DrawScope draws(sample);
    const Outcome outcome =
        sanitizes_ ? checker.Check(inputs, check, workshop_.context) : checker.Run(inputs, workshop_.context);
    if (const std::string fault = FirstError(outcome); !fault.empty())
      return {INFINITY, Format("{}, on {}", fault, Printable(workshop_.samples.names[sample])), {}, {sample}};
    tallies.emplace_back();
    for (size_t i = 0; i < totals.size(); ++i)
      totals[i].Add(tallies.back().emplace_back(expected[i], outcome.outputs[i]));
  }
  Measurement measurement{.worst_samples = WorstOf(samples, tallies, totals)};
  for (size_t i = 0; i < totals.size(); ++i) {
    const OutputError& output = measurement.outputs.emplace_back(totals[i].ErrorOf(model.outputs[i].name));
    measurement.error = std::max({measurement.error, output.largest, output.rms});
  }
  return measurement;
}

}  // namespace tensorsan
