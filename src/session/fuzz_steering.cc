#include "session/fuzz_steering.h"

#include <cmath>

#include "ops/arithmetic.h"
#include "ops/unary.h"
#include "sanitize/prove/interval.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

constexpr size_t kMostLeads = 16;

// What a target loses in rank for each try that does not raise it, so that one at its ceiling gives way.
constexpr double kIdlePenalty = 0.04;

// A divisor of 1 ranks with a value this many powers of two below overflow: a sum cancels more easily than it
// grows.
constexpr double kPoleBits = 64;

struct Extremes {
  double least = kUnlimited;
  double least_magnitude = kUnlimited;
  double peak = 0;
};

Extremes ExtremesOf(const Tensor& tensor) {
  Extremes extremes;
  const auto visit = [&](auto values) {
    for (const double x : values) {
      if (!std::isfinite(x)) continue;
      extremes.least = std::min(extremes.least, x);
      extremes.least_magnitude = std::min(extremes.least_magnitude, std::fabs(x));
      extremes.peak = std::max(extremes.peak, std::fabs(x));
    }
  };
  if (tensor.element() == ElementType::kF32) {
    visit(tensor.values<float>());
  } else {
    visit(Convert(tensor, ElementType::kF64).values<double>());
  }
  return extremes;
}

// How far the operand is from the pole or the edge of the operator's domain, if it has one.
std::optional<double> DistanceFromPole(const Node& node, const std::vector<Tensor>& operands) {
  if (node.IsOneOf<Div, Mod>()) return ExtremesOf(operands[1]).least_magnitude;
  if (node.As<Reciprocal>() != nullptr) return ExtremesOf(operands[0]).least_magnitude;
  if (node.IsOneOf<Log, Sqrt>()) return std::max(ExtremesOf(operands[0]).least, 0.0);
  return std::nullopt;
}

}  // namespace

std::vector<Pressure> MeasurePressure(const Session& session, const std::vector<Tensor>& inputs,
                                      const Outcome& outcome, const Observer& also) {
  std::vector<Pressure> pressures;
  for (const Headroom& headroom : outcome.headroom) {
    if (headroom.origin->kind == Origin::Kind::kNode)
      pressures.push_back({headroom.origin, false, -std::log2(headroom.factor())});
  }
  const bool measures = outcome.headroom.empty() && !outcome.outputs.empty();
  if (!measures && !also) return pressures;
  const auto observe = [&](const Node& node, int depth, const std::vector<Tensor>& operands,
                           std::vector<Tensor>& results) {
    if (also) also(node, depth, operands, results);
    const Flow flow = node.op().info().flow;
    if (!measures || node.origins.empty() || operands.empty() ||
        (flow != Flow::kMix && flow != Flow::kElementwise))
      return;
    if (const std::optional<double> distance = DistanceFromPole(node, operands)) {
      pressures.push_back({node.origins[0], true, -std::log2(*distance) - kPoleBits});
    }
    if (!results.empty() && IsFloat(results[0].element())) {
      pressures.push_back({node.origins[0], false,
                           std::log2(ExtremesOf(results[0]).peak / LargestFinite(results[0].element()))});
    }
  };
  try {
    session.Observe(inputs, observe);
  } catch (const Error& error) {
    // Check has reported the fault, and what was seen before it still counts.
    if (error.kind() == ErrorKind::kInternal) throw;
  }
  return pressures;
}

void Steering::Learn(const std::shared_ptr<const FuzzCase>& tried, const std::vector<Pressure>& pressures,
                     const std::vector<Finding>& findings) {
  // A node in a loop is measured on each trip.
  std::map<size_t, double> levels;
  for (const Pressure& pressure : pressures) {
    if (pressure.level == -kUnlimited) continue;
    const auto [place, is_new] =
        places_.try_emplace({pressure.origin.get(), pressure.toward_zero}, targets_.size());
    if (is_new) targets_.push_back({{pressure.origin}, -kUnlimited});
    double& level = levels.try_emplace(place->second, pressure.level).first->second;
    level = std::max(level, pressure.level);
  }
  for (const auto& [place, level] : levels) {
    Target& target = targets_[place];
    target.responds |= target.level != -kUnlimited && level != target.level;
    if (level > target.level) target.idle = 0;
    if (level >= target.level || target.lead.start == nullptr) {
      target.level = level;
      target.lead.start = tried;
    }
    // A mask of the lowest float sits at the very end of its type, and cannot be pressed.
    target.reached |=
        level >= 0 || std::ranges::any_of(findings, [&](const Finding& finding) {
          return finding.severity == Severity::kError && finding.origin.name == target.lead.origin->name;
        });
  }
  const std::vector<Target*> ranked = Ranked();
  for (size_t i = kMostLeads; i < ranked.size(); ++i) ranked[i]->lead.start = nullptr;
}

std::vector<Steering::Target*> Steering::Ranked() {
  std::vector<Target*> ranked;
  for (Target& target : targets_) {
    if (target.reached) target.lead.start = nullptr;
    if (target.responds && target.lead.start != nullptr) ranked.push_back(&target);
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const Target* target) {
    // The penalty grows ever faster, since levels may lie dozens of powers of two apart.
    const double penalty = kIdlePenalty * static_cast<double>(target->idle);
    return target->level - penalty * penalty * penalty - penalty;
  });
  return ranked;
}

std::optional<Steering::Lead> Steering::Choose(FuzzRandom& random) {
  const std::vector<Target*> ranked = Ranked();
  if (ranked.empty()) return std::nullopt;
  size_t rank = 0;
  while (rank + 1 < ranked.size() && random.OneIn(3)) ++rank;
  ++ranked[rank]->idle;
  return ranked[rank]->lead;
}

}  // namespace tensorsan
