#include <algorithm>
#include <cmath>

#include "base/float_flags.h"
#include "ops/evaluator.h"
#include "ops/rounding.h"
#include "ops/wide.h"
#include "sanitize/births.h"
#include "sanitize/dependence.h"
#include "sanitize/explain.h"
#include "sanitize/shadow.h"

namespace tensorsan {
namespace {

// An overflow inside a node counts only if it moves the result by more than any rounding would.
constexpr double kLeastInnerHarm = 1e-2;

// A subnormal counts as an underflow if it is off by this share: in float16, below about 1.5e-6.
constexpr double kLeastUnderflowError = 0.02;

// A few of every large weight's elements are tiny by chance, and following each would take minutes.
constexpr int64_t kWeightElementsPerUnderflow = 1000;

// Where an earlier fault's shadow is sound, that fault is the cause. Returns the other elements.
Mask BlameShadows(Traced& traced, Mask elements, ElementType type, Mask Taint::* mark) {
  for (Taint& taint : traced.taints) {
    const Mask explained = elements ? elements & InRange(taint.shadow, type) : Mask();
    taint.*mark = taint.*mark | explained;
    elements = elements - explained;
  }
  // Repairing an earlier fault would not repair this one, so its shadow must not either.
  for (Taint& taint : traced.taints) {
    if (taint.shadow && elements) taint.shadow = Overwritten(taint.shadow, elements, traced.value);
  }
  return elements;
}

// The type that a result is stored in: that of the rounding that follows, if one does.
ElementType StoredType(const Value& result, ElementType computed) {
  const Node* user = result.HasOneUse() ? result.uses()[0].user : nullptr;
  const auto* rounding = user != nullptr ? user->As<RoundTo>() : nullptr;
  return rounding != nullptr && RoundTo::Applies(computed) ? rounding->to : computed;
}

void OpenInfinities(const Trial& trial, const Execution& run, std::vector<Traced>& results) {
  std::vector<Mask> infinite_operands;
  for (const Tensor& operand : run.operands) infinite_operands.push_back(Mask::OfInfinity(operand));
  const std::vector<Mask> flowing = Dependents(run, infinite_operands);
  std::vector<Tensor> shadows;
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& value = results[i].value;
    if (!IsFloat(value.element())) continue;
    const bool may_be_inner = run.node.op().info().flow == Flow::kMix && results[i].taints.empty();
    const Mask born = BlameShadows(results[i], Mask::OfInfinity(value) - flowing[i] - results[i].Spoiled(),
                                   value.element(), &Taint::infinite);
    if (!born && !may_be_inner) continue;
    if (shadows.empty()) shadows = CastShadows(run, {}).results;
    if (!born && (!shadows[i] || Distance(value, shadows[i]) < kLeastInnerHarm)) continue;
    const ElementType stored = StoredType(*run.node.result(i), value.element());
    const auto fault = trial.ledger.Open(*run.node.origins.front(), FindingKind::kInf, [&] {
      return born ? ExplainInfinity(run, i, born, shadows[i], stored) : ExplainInnerOverflow(run);
    });
    results[i].Add({.fault = fault, .infinite = born, .shadow = shadows[i]});
  }
}

// With the precision of the narrow type, and no end.
Tensor RoundMantissas(const RoundTo& op, const Tensor& tensor) {
  const bool is_float32 = tensor.element() == ElementType::kF32;
  Tensor rounded = tensor.Clone();
  if (is_float32) {
    for (float& x : rounded.mutable_values<float>())
      x = std::isinf(op.RoundMantissa(x)) ? x : op.RoundMantissa(x);
    return rounded;
  }
  for (double& x : rounded.mutable_values<double>()) {
    if (std::abs(x) < 1e38) x = op.RoundMantissa(static_cast<float>(x));
  }
  return rounded;
}

// A shadow is rounded without bounds where its fault has changed it, and as the value is elsewhere. What is
// left within two units of the last place is rounding noise, and is dropped before it can add up.
Tensor RoundShadow(const RoundTo& op, const Tensor& shadow, const Tensor& before, const Tensor& after) {
  const double noise = std::ldexp(1.0, op.dropped_bits() - 22);
  const Tensor changes = Settle(shadow, before, noise);
  if (!changes) return {};
  const Mask changed = Changed(before, changes);
  return Settle(Overwritten(Convert(after, ElementType::kF64), changed, RoundMantissas(op, changes)), after,
                noise);
}

Mask Underflows(const Tensor& before, const Tensor& after) {
  const std::span<const float> x = before.values<float>();
  const std::span<const float> y = after.values<float>();
  return Mask::Where(before.shape(), [&](int64_t i) {
    return std::abs(y[i]) < 1 && std::abs(y[i] - x[i]) > kLeastUnderflowError * std::abs(x[i]);
  });
}

Mask BeyondRange(const Tensor& tensor, ElementType type) {
  return Mask::OfNonZero(tensor) - InRange(tensor, type) - Mask::OfInfinity(tensor) - Mask::OfNan(tensor);
}

}  // namespace

void OpenFloatFaults(const Trial& trial, const Execution& run, std::vector<Traced>& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    Mask nans = Mask::OfNan(results[i].value);
    if (nans)
      nans =
          BlameShadows(results[i], nans - results[i].Spoiled(), results[i].value.element(), &Taint::spoiled);
    if (!nans) continue;
    const auto explain = [&] { return ExplainNan(run, i, nans); };
    results[i].Add(
        {.fault = trial.ledger.Open(*run.node.origins.front(), FindingKind::kNan, explain), .spoiled = nans});
  }
  if ((run.fault_flags & (FE_OVERFLOW | FE_DIVBYZERO)) != 0) OpenInfinities(trial, run, results);
}

Traced RunRounding(const Trial& trial, const Node& node, const Traced& operand, const Execution* producer) {
  const RoundTo& op = *node.As<RoundTo>();
  if (!RoundTo::Applies(operand.value.element())) return operand;
  const Origin& origin = *node.origins.front();
  const Tensor before = Convert(operand.value, ElementType::kF32);
  const bool repaired = operand.beyond_range || trial.repaired.contains(&origin);
  TakeFaultFlags();
  Traced result{repaired ? RoundMantissas(op, before)
                         : trial.plan.Run(node, {before}, IgnoringSink(), trial.context)[0]};
  const bool overflowed = (TakeFaultFlags() & FE_OVERFLOW) != 0;
  const Tensor& after = result.value;
  result.lineage = operand.lineage;
  const float peak = repaired || op.clamp ? PeakOf(before) : 0;
  if (op.gauge >= 0) trial.context.Peak(op.gauge) = std::max(trial.context.Peak(op.gauge), peak);
  result.beyond_range = repaired && op.RoundMantissa(peak) > LargestFinite(op.to);
  for (Taint taint : operand.taints) {
    if (taint.shadow) taint.shadow = RoundShadow(op, taint.shadow, before, after);
    if (!taint) trial.ledger.NoteEnd(taint.fault, node);
    result.Add(std::move(taint));
  }
  const Rounding rounding{origin, producer, op.to, before, after};
  const auto shadow_at = [&](const Mask& elements) {
    return Overwritten(Convert(after, ElementType::kF64), elements, RoundMantissas(op, before));
  };
  if (overflowed) {
    const Mask infinite = Mask::OfInfinity(after) - Mask::OfInfinity(before) - result.Spoiled();
    if (const Mask born = BlameShadows(result, infinite, op.to, &Taint::infinite)) {
      const auto fault =
          trial.ledger.Open(origin, FindingKind::kOverflow, [&] { return ExplainOverflow(rounding, born); });
      if (result.taints.empty()) trial.ledger.NoteSoundOperands(fault);
      result.Add({.fault = fault, .infinite = born, .shadow = shadow_at(born)});
    }
  }
  if (repaired || op.least_normal() == 0) return result;
  if (const Mask clamped = op.clamp && peak > LargestFinite(op.to) ? BeyondRange(before, op.to) : Mask()) {
    const auto explain = [&] { return ExplainOverflow(rounding, clamped); };
    result.Add({.fault = trial.ledger.Open(origin, FindingKind::kOverflow, explain),
                .shadow = shadow_at(clamped),
                .clamped = true});
  }
  if (!trial.follows_underflow) return result;
  Mask flushed = Underflows(before, after) - result.Spoiled();
  for (const Taint& taint : result.taints) {
    if (flushed) flushed = flushed - Changed(after, taint.shadow);
  }
  if (!flushed || (producer == nullptr && flushed.Count() * kWeightElementsPerUnderflow < after.size()))
    return result;
  const auto fault =
      trial.ledger.Open(origin, FindingKind::kUnderflow, [&] { return ExplainUnderflow(rounding, flushed); });
  result.Add({.fault = fault, .shadow = shadow_at(flushed)});
  return result;
}

}  // namespace tensorsan
