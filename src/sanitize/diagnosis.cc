#include "sanitize/diagnosis.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "ops/interpreter.h"
#include "sanitize/explain.h"
#include "sanitize/observer.h"
#include "sanitize/shadow.h"
#include "sanitize/tracer.h"

namespace tensorsan {
namespace {

constexpr int kMostRounds = 100;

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
  const double distance = taint.shadow ? Distance(output, taint.shadow) : 0;
  if (distance <= tolerance) return {};
  if (std::isinf(distance)) return Format("{} differs from what a wider type gives", subject);
  return Format("{} stays finite, but is off by {:.3g}% of its largest value", subject, 100 * distance);
}

// The outputs of one run, judged.
std::vector<PlacedFinding> Trace(const Model& model, const std::vector<Tensor>& inputs,
                                 const std::vector<Origin>& input_origins,
                                 const std::set<const Origin*>& repaired, bool follows_underflow,
                                 double tolerance, ExactPlan& plan, RunContext& context) {
  Ledger ledger;
  context.peaks.clear();
  Tracer tracer({model, inputs, repaired, follows_underflow, plan, context, ledger});
  std::vector<Traced> outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    outputs.push_back(tracer.Admit(input_origins[i], inputs[i]));
    outputs.back().lineage = {Lineage::Link::kCopy, i};
  }
  try {
    outputs = Interpret(tracer, *model.graph, std::move(outputs));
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
  for (const ShapeDispute& dispute : ShapeDisputes(model, inputs, ValuesOf(outputs))) {
    const Traced& output = outputs[dispute.output];
    const Node* baked = output.lineage.baked_reshape;
    const Node* node = baked != nullptr ? baked : model.graph->outputs()[dispute.output]->producer();
    if (node == nullptr || std::ranges::any_of(output.taints, &Taint::misshapen)) continue;
    ledger.Open(*node->origins.front(), FindingKind::kShape, [&] {
      return ExplainUndeclaredShape(*node, baked != nullptr, model.outputs[dispute.output].name,
                                    output.value.shape(), dispute);
    });
  }
  return ledger.Findings(true);
}

void NumberOrigins(const Graph& graph, std::unordered_map<const Origin*, size_t>& positions) {
  for (const Node* node : graph.nodes()) {
    for (const auto& region : node->regions()) NumberOrigins(*region, positions);
    positions.try_emplace(node->origins.front().get(), positions.size() + 1);
  }
}

// One for each origin: errors, then notes.
std::vector<Finding> InGraphOrder(const Graph& graph, std::vector<PlacedFinding> placed) {
  std::unordered_map<const Origin*, size_t> positions;
  NumberOrigins(graph, positions);
  std::ranges::stable_sort(placed, {}, [&](const PlacedFinding& each) {
    return std::pair(each.finding.severity,
                     positions[each.origin]);  // An input has none, and so comes first.
  });
  std::vector<Finding> findings;
  std::set<const Origin*> told;
  for (PlacedFinding& each : placed) {
    if (told.insert(each.origin).second) findings.push_back(std::move(each.finding));
  }
  return findings;
}

}  // namespace

std::vector<Finding> Diagnose(const Model& model, const std::vector<Tensor>& inputs, const Inquiry& inquiry,
                              ExactPlan& plan, RunContext& context) {
  std::vector<Origin> origins;
  for (size_t i = 0; i < inputs.size(); ++i) {
    origins.push_back({inputs[i] ? Origin::Kind::kInput : Origin::Kind::kWeight, model.inputs[i].name});
  }
  const std::vector<Tensor> arguments = WithDefaults(model, inputs);
  // An overflow hides what comes after it. So the first is repaired, and the model runs again, until none is
  // left.
  std::vector<PlacedFinding> placed(inquiry.notes.begin(), inquiry.notes.end());
  std::set<const Origin*> repaired;
  bool follows_underflow = true;
  for (int round = 0;; ++round) {
    std::vector<PlacedFinding> found =
        Trace(model, arguments, origins, repaired, follows_underflow, inquiry.tolerance, plan, context);
    bool repairs = false;
    for (const PlacedFinding& each : found) {
      if (each.finding.kind != FindingKind::kOverflow || each.finding.severity != Severity::kError) continue;
      if (round >= kMostRounds || (repairs && !each.from_sound_operands) ||
          !repaired.insert(each.origin).second)
        continue;
      placed.push_back(each);
      repairs = true;
    }
    if (!repairs && follows_underflow) {
      placed.insert(placed.end(), found.begin(), found.end());
      break;
    }
    follows_underflow = !repairs;  // Only the first and the last run need to.
  }
  return InGraphOrder(*model.graph, std::move(placed));
}

}  // namespace tensorsan
