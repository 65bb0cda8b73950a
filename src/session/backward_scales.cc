#include "session/backward_scales.h"

#include <algorithm>
#include <cmath>

#include "ops/rounding.h"
#include "sanitize/diagnosis.h"
#include "sanitize/screen.h"
#include "sanitize/shadow.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

// From its largest value to less than half its smallest, float16 spans this many powers of two.
constexpr int kSpan = 42;

// Beyond these exponents, the float32 that simulates would itself be near its ends.
constexpr int kFarthest = 64;

// A factor that is no power of two, so that every rounding falls otherwise.
constexpr double kOddScale = 0.7;

// A gradient may be off by this many times what such a change of roundings does to it. That excuses one that
// is zero but for rounding, as that of a bias before a softmax is.
constexpr double kNoiseFactor = 3;

Tensor Scaled(const Tensor& tensor, double factor) {
  Tensor scaled = Convert(tensor, ElementType::kF64).Clone();
  for (double& x : scaled.mutable_values<double>()) x *= factor;
  return scaled;
}

class ScaleSearch {
 public:
  ScaleSearch(BackwardModel& backward, const std::vector<Tensor>& inputs, const std::vector<Tensor>& seeds,
              const CheckOptions& options, RunContext& context)
      : backward_(backward),
        narrow_(backward.Narrowed(options.clamp)),
        inputs_(inputs),
        seeds_(seeds),
        tolerance_(options.tolerance),
        context_(context) {}

  std::optional<ScaledBackward> Search() {
    std::optional<LossScales> scales = MeasureWithoutBounds();
    if (!scales) return std::nullopt;
    std::vector<std::string> harmed = HarmedAt(scales->most);
    // Underflow elsewhere can push a peak that just fitted over the end.
    if (!harmed.empty() && HarmedAt(scales->most - 1).empty()) {
      --scales->most;
      harmed.clear();
    }
    if (harmed.empty()) {
      scales->least = LeastSound(scales->most);
      return ScaledBackward{scales};
    }
    scales->least = scales->most + 1;
    const bool is_finite =
        std::ranges::none_of(unbounded_, [](const Tensor& each) { return HoldsNonFinite(each); });
    return ScaledBackward{is_finite ? scales : std::nullopt, Blame(scales->most, harmed)};
  }

 private:
  struct Peak {
    const Node* rounding;
    double magnitude;
  };

  std::vector<Tensor> ArgumentsAt(double scale) const {
    std::vector<Tensor> seeds;
    for (const Tensor& seed : seeds_) seeds.push_back(Scaled(seed, scale));
    return backward_.Arguments(inputs_, seeds);
  }

  // Node by node, so that the forward pass has the same bits in every run.
  std::vector<Tensor> RunAt(double scale, const Observer& observer) {
    std::vector<Tensor> gradients =
        Observe(narrow_.model, ArgumentsAt(scale), observer, narrow_.plan, context_);
    for (Tensor& gradient : gradients) gradient = Convert(Scaled(gradient, 1 / scale), ElementType::kF32);
    return gradients;
  }

  // The gradients keep the precision of float16, but have the range of float32.
  std::vector<Tensor> RunWithoutBounds(double scale, std::vector<Peak>& peaks) {
    return RunAt(scale, [&](const Node& node, int /*depth*/, const std::vector<Tensor>& operands,
                            std::vector<Tensor>& results) {
      const auto* op = node.As<RoundTo>();
      if (op == nullptr || op->to != ElementType::kF16 || !RoundTo::Applies(operands[0].element()) ||
          backward_.ForwardOf(node) == nullptr)
        return;
      results[0] = Convert(operands[0], ElementType::kF32).Clone();
      for (float& x : results[0].mutable_values<float>()) x = op->RoundMantissa(x);
      peaks.push_back({&node, PeakOf(results[0])});
    });
  }

  // A gradient is linear in the seeds, so one run tells the greatest scale.
  std::optional<LossScales> MeasureWithoutBounds() {
    std::vector<Peak> peaks;
    std::vector<Peak> odd_peaks;
    unbounded_ = RunWithoutBounds(1, peaks);
    const std::vector<Tensor> odd = RunWithoutBounds(kOddScale, odd_peaks);
    for (size_t i = 0; i < odd.size(); ++i)
      allowed_.push_back(std::max(tolerance_, kNoiseFactor * Distance(odd[i], unbounded_[i])));
    Peak highest{nullptr, 0};
    for (size_t i = 0; i < std::min(peaks.size(), odd_peaks.size()); ++i) {
      // A branch or a loop computes some forward values again, and no scale moves those.
      if (peaks[i].magnitude != odd_peaks[i].magnitude && peaks[i].magnitude > highest.magnitude)
        highest = peaks[i];
    }
    if (highest.rounding == nullptr) return std::nullopt;
    const int most = std::ilogb(LargestFinite(ElementType::kF16) / highest.magnitude);
    return LossScales{.most = std::clamp(most, -kFarthest, kFarthest),
                      .limit = backward_.ForwardOf(*highest.rounding)};
  }

  // The names of the gradients that are not finite, or too far off.
  std::vector<std::string> HarmedAt(int exponent) {
    const std::vector<Tensor> gradients = RunAt(std::ldexp(1.0, exponent), [](const auto&... /*ignored*/) {});
    std::vector<std::string> names;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (HoldsNonFinite(gradients[i]) || Distance(gradients[i], unbounded_[i]) > allowed_[i])
        names.push_back(narrow_.model.outputs[i].name);
    }
    return names;
  }

  int LeastSound(int sound) {
    for (int harmful = sound - kSpan; sound - harmful > 1;) {
      const int middle = harmful + (sound - harmful) / 2;
      (HarmedAt(middle).empty() ? sound : harmful) = middle;
    }
    return sound;
  }

  std::vector<Finding> Blame(int exponent, const std::vector<std::string>& harmed) {
    std::vector<Finding> findings =
        Diagnose(narrow_.model, ArgumentsAt(std::ldexp(1.0, exponent)), {tolerance_}, narrow_.plan, context_);
    std::erase_if(findings, [&](const Finding& finding) {
      return std::ranges::find_first_of(finding.outputs, harmed) == finding.outputs.end();
    });
    if (!findings.empty()) return findings;
    const auto& ports = narrow_.model.outputs;
    const size_t first = std::ranges::find(ports, harmed[0], &Port::name) - ports.begin();
    const Node* last = narrow_.model.graph->outputs()[first]->producer();
    Expect(last != nullptr, "no node gives a gradient");
    return {{.kind = FindingKind::kUnderflow,
             .origin = *last->origins.front(),
             .outputs = harmed,
             .effect = Format("output {} is off by more than the tolerance, through many small losses",
                              Quoted(harmed[0]))}};
  }

  BackwardModel& backward_;
  BackwardModel::Narrow& narrow_;
  const std::vector<Tensor>& inputs_;
  const std::vector<Tensor>& seeds_;
  const double tolerance_;
  RunContext& context_;
  std::vector<Tensor> unbounded_;
  std::vector<double> allowed_;  // For each gradient, as a share of its largest value.
};

}  // namespace

std::optional<ScaledBackward> SearchLossScales(BackwardModel& backward, const std::vector<Tensor>& inputs,
                                               const std::vector<Tensor>& seeds, const CheckOptions& options,
                                               RunContext& context) {
  return ScaleSearch(backward, inputs, seeds, options, context).Search();
}

}  // namespace tensorsan
