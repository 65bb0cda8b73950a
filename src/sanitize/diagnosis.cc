#include "sanitize/diagnosis.h"

#include <cmath>

#include "ops/interpreter.h"
#include "sanitize/shadow.h"
#include "sanitize/tracer.h"

namespace tensorsan {
namespace {

// Empty if the output comes to no harm.
std::string EffectOn(const std::string& name, const Tensor& output, const Taint& taint, double tolerance) {
  const std::string subject = Format("output {}", Quoted(name));
  const auto among = [&](const Mask& elements) {
    return Format("{} of {}", elements.Count(), Counted(output.size(), "element"));
  };
  if (taint.misshapen) return Format("it decides the shape of {}", subject);
  if (const Mask nans = taint.spoiled & Mask::OfNan(output))
    return Format("{} is NaN in {}", subject, among(nans));
  if (taint.infinite) return Format("{} is infinite in {}", subject, among(taint.infinite));
  if (taint.spoiled)
    return Format("{} shows no NaN, but depends on the fault in {}", subject, among(taint.spoiled));
  const double distance = DistanceFromShadow(output, taint.shadow);
  if (distance <= tolerance) return {};
  if (std::isinf(distance)) return Format("{} differs from what a wider type gives", subject);
  return Format("{} stays finite, but is off by {:.3g}% of its largest value", subject, 100 * distance);
}

}  // namespace

std::vector<Finding> Diagnose(const Model& model, const std::vector<Tensor>& inputs, double tolerance,
                              ExactPlan& plan, RunContext& context) {
  std::vector<Origin> origins(inputs.size());
  Ledger ledger;
  Tracer tracer(plan, context, ledger);
  std::vector<Traced> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    origins[i] = {.kind = inputs[i] ? Origin::Kind::kInput : Origin::Kind::kWeight,
                  .name = model.inputs[i].name};
    arguments.push_back(tracer.Admit(origins[i], inputs[i] ? inputs[i] : model.inputs[i].default_value));
  }
  std::vector<Traced> outputs;
  try {
    outputs = Interpret(tracer, *model.graph, std::move(arguments));
  } catch (const RunStopped&) {
    return ledger.Findings(false);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model.outputs[i].name;
    for (const Taint& taint : outputs[i].taints) {
      std::string effect = EffectOn(name, outputs[i].value, taint, tolerance);
      if (!effect.empty()) ledger.HarmOutput(taint.fault, taint.trail, name, std::move(effect));
    }
  }
  return ledger.Findings(true);
}

}  // namespace tensorsan
