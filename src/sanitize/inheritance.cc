#include "sanitize/inheritance.h"

#include <algorithm>

#include "ops/cast.h"
#include "ops/wide.h"
#include "sanitize/dependence.h"
#include "sanitize/shadow.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using Strands = std::map<Ledger::FaultId, Strand>;

// Below this, a score is masked, and it hardly matters by how much.
constexpr double kHighestMask = -4000;

bool HasShadow(const Strand& strand) {
  return std::ranges::any_of(strand.shadows, [](const Tensor& shadow) { return !!shadow; });
}

bool SpoilsShapes(const Strand& strand, const OpInfo& info) {
  for (size_t i = 0; i < strand.spoiled.size(); ++i) {
    if (info.shape_operands.Contains(i) && (strand.spoiled[i] || strand.infinite[i])) return true;
  }
  return strand.misshapen;
}

// A constant that was clamped has done no harm where it only made a mask smaller.
Tensor WithoutMasks(const Tensor& shadow, const Tensor& value) {
  if (!shadow || !IsFloat(value.element())) return shadow;
  const Wide<double> wide(shadow);
  const Wide<double> real(value);
  const Mask masked =
      Mask::Where(value.shape(), [&](int64_t i) { return std::max(wide[i], real[i]) < kHighestMask; });
  return Settle(Overwritten(shadow, masked, value), value);
}

// Two faults can hide each other: in inf + inf, repairing either changes nothing. What only their joint
// repair changes goes to the first that feeds it, and an infinity goes before the rest.
void AddJointEffects(const Execution& run, const Strands& strands, std::map<Ledger::FaultId, Shadows>& cast) {
  std::vector<std::pair<Ledger::FaultId, std::vector<Mask>>> changes;
  std::vector<Tensor> joint(run.operands.size());
  for (const auto& [fault, strand] : strands) {
    if (!HasShadow(strand) || strand.clamped) continue;
    std::vector<Mask> changed(joint.size());
    for (size_t i = 0; i < joint.size(); ++i) {
      changed[i] = Changed(run.operands[i], strand.shadows[i]);
      if (changed[i])
        joint[i] = joint[i] ? Overwritten(joint[i], changed[i], strand.shadows[i]) : strand.shadows[i];
    }
    const bool is_infinite = std::ranges::any_of(strand.infinite, [](const Mask& mask) { return !!mask; });
    const auto place = is_infinite ? std::ranges::find_if(changes,
                                                          [&](const auto& each) {
                                                            return std::ranges::none_of(
                                                                strands.at(each.first).infinite,
                                                                [](const Mask& mask) { return !!mask; });
                                                          })
                                   : changes.end();
    changes.emplace(place, fault, std::move(changed));
  }
  if (changes.size() < 2) return;
  const std::vector<Tensor> together = CastShadows(run, joint).results;
  for (size_t i = 0; i < together.size(); ++i) {
    const Tensor& value = run.results[i];
    Mask unexplained = Changed(value, together[i]);
    for (const auto& [fault, changed] : changes)
      unexplained = unexplained - Changed(value, cast[fault].results[i]);
    const auto give = [&](Ledger::FaultId fault, const Mask& elements) {
      Tensor& shadow = cast[fault].results[i];
      if (elements)
        shadow = Overwritten(shadow ? shadow : Convert(value, together[i].element()), elements, together[i]);
      unexplained = unexplained - elements;
    };
    for (const auto& [fault, changed] : changes) {
      if (unexplained) give(fault, unexplained & Dependents(run, changed)[i]);
    }
    give(changes[0].first, Mask(unexplained));  // In 0 * 0, each zero seems to settle the product.
  }
}

std::optional<double> FirstTouched(const Tensor& value, const Taint& taint) {
  if (HoldsStrings(value)) return std::nullopt;
  const Mask marked = taint.spoiled    ? taint.spoiled
                      : taint.infinite ? taint.infinite
                                       : Changed(value, taint.shadow);
  return value.size() > 0 ? value.FloatAt(marked ? marked.First() : 0) : 0;
}

}  // namespace

bool DecidesShapes(const Strand& strand, const OpInfo& info) {
  for (size_t i = 0; i < strand.shadows.size(); ++i) {
    if (info.shape_operands.Contains(i) && strand.shadows[i]) return true;
  }
  return SpoilsShapes(strand, info);
}

void Inherit(Ledger& ledger, const Execution& run, const std::vector<Traced>& operands,
             std::vector<Traced>& results) {
  const OpInfo& info = run.node.op().info();
  const Strands strands = StrandsOf(operands);
  std::map<Ledger::FaultId, std::vector<Mask>> spoiled;
  std::map<Ledger::FaultId, Shadows> cast;
  std::vector<Mask> spoiled_by_any(results.size());
  for (const auto& [fault, strand] : strands) {
    spoiled[fault] = Dependents(run, strand.spoiled);
    for (size_t i = 0; i < results.size(); ++i) spoiled_by_any[i] = spoiled_by_any[i] | spoiled[fault][i];
    cast[fault] =
        HasShadow(strand) ? CastShadows(run, strand.shadows) : Shadows{std::vector<Tensor>(results.size())};
  }
  if (strands.size() > 1) AddJointEffects(run, strands, cast);

  for (const auto& [fault, strand] : strands) {
    const std::vector<Mask> touched = Dependents(run, strand.infinite);
    const bool misshapen = SpoilsShapes(strand, info) || cast[fault].change_shape;
    bool goes_on = false;
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& value = results[i].value;
      Taint taint{.fault = fault,
                  .spoiled = misshapen ? Mask::All(value.shape()) : spoiled[fault][i],
                  .shadow = cast[fault].results[i],
                  .misshapen = misshapen,
                  .clamped = strand.clamped};
      if (strand.clamped && info.flow == Flow::kElementwise) taint.shadow = WithoutMasks(taint.shadow, value);
      if (touched[i]) {
        const bool is_lost =
            HoldsStrings(value) || (run.node.IsOneOf<Cast, CastLike>() && IsInteger(value.element()));
        const Mask lost = is_lost ? touched[i] : touched[i] & Mask::OfNan(value);
        taint.spoiled = taint.spoiled | (lost - spoiled_by_any[i]);
        taint.infinite = touched[i] & Mask::OfInfinity(value);
        spoiled_by_any[i] = spoiled_by_any[i] | lost;
      }
      if (!taint) continue;
      taint.trail = ledger.Extend(strand.trail, run.node, FirstTouched(value, taint));
      results[i].Add(std::move(taint));
      goes_on = true;
    }
    if (!goes_on && info.flow != Flow::kShapeOf) ledger.NoteEnd(fault, run.node);
  }
}

}  // namespace tensorsan
