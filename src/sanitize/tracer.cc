#include "sanitize/tracer.h"

#include <algorithm>

#include "base/float_flags.h"
#include "ops/interpreter.h"
#include "ops/rounding.h"
#include "sanitize/births.h"
#include "sanitize/explain.h"
#include "sanitize/inheritance.h"
#include "tensor/convert.h"

namespace tensorsan {

Traced Tracer::Admit(const Origin& origin, const Tensor& tensor) {
  const Mask nans = Mask::OfNan(tensor);
  tensor.ReleasePages();
  if (!nans) return {tensor};
  const auto explain = [&] { return ExplainStoredNan(origin, tensor, nans); };
  return {tensor, {{.fault = trial_.ledger.Open(origin, FindingKind::kNan, explain), .spoiled = nans}}};
}

Tracer::Data Tracer::RunOp(const Node& node, const Data& operands) {
  if (const auto* constant = node.As<Constant>()) {
    if (!weights_.contains(&node)) weights_[&node] = Admit(*node.origins.front(), constant->value);
    return {weights_[&node]};
  }
  if (node.As<RoundTo>() != nullptr) {
    const bool follows_last = last_ && node.operand(0)->producer() == &last_->node;
    return {RunRounding(trial_, node, operands[0], follows_last ? &*last_ : nullptr)};
  }
  Execution& run = last_.emplace(Execution{node, trial_.plan, trial_.context, ValuesOf(operands)});
  ReportedFaults reported;
  TakeFaultFlags();
  try {
    run.results = trial_.plan.Run(node, run.operands, reported, trial_.context);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw error.Within(Describe(node));
    Stop(node, operands, error);
  }
  run.fault_flags = TakeFaultFlags();

  std::vector<Lineage> lineages;
  for (const Traced& operand : operands) lineages.push_back(operand.lineage);
  const Lineage lineage = LineageOf(node, lineages, run.operands, trial_.model);
  const bool beyond_range = std::ranges::any_of(operands, &Traced::beyond_range);
  Data results;
  for (const Tensor& result : run.results)
    results.push_back({result, {}, lineage, beyond_range && IsFloat(result.element())});
  Inherit(trial_.ledger, run, operands, results);
  OpenDiscreteFaults(trial_, run, reported, operands, results);
  OpenFloatFaults(trial_, run, results);
  return results;
}

Tracer::Data Tracer::RunRegion(const Node& node, size_t region, Data arguments) {
  return Interpret(*this, node.region(region), std::move(arguments));
}

void Tracer::Stop(const Node& node, const Data& operands, const Error& error) {
  const std::string effect = Format("it stops the run at {}: {}", Describe(node), error.message());
  bool inherited = false;
  for (const auto& [fault, strand] : StrandsOf(operands)) {
    if (!DecidesShapes(strand, node.op().info())) continue;
    trial_.ledger.Harm(fault, strand.trail, effect);
    inherited = true;
  }
  if (inherited) throw RunStopped();
  if (error.kind() != ErrorKind::kShape) throw error.Within(Describe(node));
  const auto reshaped = std::ranges::find_if(
      operands, [](const Traced& each) { return each.lineage.baked_reshape != nullptr; });
  const Node& culprit = reshaped != operands.end() ? *reshaped->lineage.baked_reshape : node;
  trial_.ledger.Open(*culprit.origins.front(), FindingKind::kShape, [&] {
    return &culprit == &node ? ExplainBadShape(node, ValuesOf(operands), error)
                             : ExplainBakedBatch(culprit, effect);
  });
  throw RunStopped();
}

Traced Tracer::Stack(const Node& loop, size_t result, const Data& rows) {
  const std::vector<Tensor> values = ValuesOf(rows);
  Traced stack{.beyond_range = std::ranges::any_of(rows, &Traced::beyond_range)};
  try {
    stack.value = StackRows(loop, result, values);
  } catch (const Error& error) {
    Stop(loop, {}, error);
  }
  const auto stack_masks = [&](const std::vector<Mask>& masks) {
    std::vector<Tensor> flags;
    for (const Mask& mask : masks) flags.push_back(mask.Flags(values[0].shape()));
    return Mask::OfNonZero(StackRows(loop, result, flags));
  };
  for (auto& [fault, strand] : StrandsOf(rows)) {
    Taint taint{fault, strand.trail, stack_masks(strand.spoiled), stack_masks(strand.infinite)};
    const auto some = std::ranges::find_if(strand.shadows, [](const Tensor& shadow) { return !!shadow; });
    if (some != strand.shadows.end()) {
      const ElementType wide = some->element();
      for (size_t i = 0; i < rows.size(); ++i) {
        strand.shadows[i] = Convert(strand.shadows[i] ? strand.shadows[i] : values[i], wide);
      }
      taint.shadow = StackRows(loop, result, strand.shadows);
    }
    stack.Add(std::move(taint));
  }
  return stack;
}

void Tracer::Steered(const Data& conditions, Data& results) {
  for (const auto& [fault, strand] : StrandsOf(conditions)) {
    for (Traced& result : results) {
      result.Add({.fault = fault, .trail = strand.trail, .spoiled = Mask::All(result.value.shape())});
    }
  }
}

}  // namespace tensorsan
