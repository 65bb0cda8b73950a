#include "session/backward_check.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "sanitize/simulation.h"
#include "session/backward_scales.h"
#include "session/backward_wording.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

bool HasGradient(const Tensor& tensor) {
  return tensor && IsFloat(tensor.element()) && ByteWidth(tensor.element()) > 1;
}

bool IsScalar(const TensorType& type) {
  const std::optional<Shape> shape = type.StaticShape();
  return shape && ElementCount(*shape) == 1;
}

// Equal weights would give a softmax or a norm no gradient at all. These lie evenly between 0.5 and 1.5.
Tensor StandInSeed(const Shape& shape) {
  Tensor seed = Tensor::Uninitialized(ElementType::kF64, shape);
  const std::span<double> values = seed.mutable_values<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    const double spread = std::fmod(0.5 + static_cast<double>(i) * std::numbers::phi, 1);
    values[i] = (0.5 + spread) / static_cast<double>(values.size());
  }
  return seed;
}

bool IsMask(const Tensor& tensor) {
  if (tensor.rank() < 2) return false;
  const Tensor wide = Convert(tensor, ElementType::kF64);
  const std::span<const double> values = wide.values<double>();
  const int64_t ones = std::ranges::count(values, 1.0);
  return ones > 0 && ones + std::ranges::count(values, 0.0) == tensor.size();
}

struct Loss {
  BackwardRequest request{.weights = true};
  std::vector<Tensor> seeds;
  bool stand_in = false;
};

Loss ChooseLoss(const ForwardRun& run, const std::vector<Tensor>& outputs) {
  const Model& model = run.model;
  Loss loss;
  std::vector<size_t> floats;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!HasGradient(outputs[i]) || !model.outputs[i].feeds.empty()) continue;
    floats.push_back(i);
    if (outputs[i].rank() == 0 || IsScalar(model.graph->outputs()[i]->type))
      loss.request.outputs.push_back(i);
  }
  loss.stand_in = loss.request.outputs.empty();
  if (loss.stand_in) loss.request.outputs = floats;
  for (const size_t i : loss.request.outputs) loss.seeds.push_back(StandInSeed(outputs[i].shape()));

  const bool has_weights = !TrainedWeights(*model.graph).empty();
  const std::vector<Tensor> inputs = WithDefaults(model, run.inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Nobody trains a mask, and its gradient is as large as the number that masks.
    if (HasGradient(inputs[i]) && !(has_weights && IsMask(inputs[i]))) loss.request.inputs.push_back(i);
  }
  if (floats.empty() || (!has_weights && loss.request.inputs.empty())) {
    throw Error(ErrorKind::kInvalid,
                Format("{} has no gradient, since it has no float {}", Printable(model.path),
                       floats.empty() ? "output" : "input or weight"),
                "check only its forward pass");
  }
  return loss;
}

// One cause has one finding. An error of the forward pass stands, and a note gives way to the gradient's
// error.
void Merge(Finding finding, std::vector<Finding>& findings) {
  const auto same = std::ranges::find_if(
      findings, [&](const Finding& other) { return IsCopyOf(other.origin, finding.origin); });
  if (same != findings.end() && same->severity == Severity::kError) return;
  if (same != findings.end()) findings.erase(same);
  findings.insert(std::ranges::find(findings, Severity::kNote, &Finding::severity), std::move(finding));
}

}  // namespace

void CheckBackward(const ForwardRun& run, Outcome& outcome) {
  if (outcome.outputs.empty()) return;
  const Loss loss = ChooseLoss(run, outcome.outputs);
  BackwardModel& backward = run.backwards.For(loss.request);
  std::optional<ScaledBackward> found;
  if (run.options.as == ElementType::kF16 || HasNarrowFloats(run.model))
    found = SearchLossScales(backward, run.inputs, loss.seeds, run.options, run.context);
  if (!found) {
    Outcome joint =
        backward.checker().Check(backward.Arguments(run.inputs, loss.seeds), run.options, run.context);
    found = {.findings = std::move(joint.findings)};
  }
  outcome.loss_scales = found->scales;
  if (outcome.loss_scales) outcome.loss_scales->stand_in = loss.stand_in;
  // A note would tell how a rule is spelled, and nothing of the model.
  for (Finding& finding : found->findings) {
    if (finding.severity != Severity::kError) continue;
    Merge(AsGradientFinding(std::move(finding), backward, run), outcome.findings);
    outcome.diagnosed = true;
  }
}

}  // namespace tensorsan
