#include "session/fuzz_guide.h"

#include <algorithm>
#include <cmath>

namespace tensorsan {
namespace {

constexpr int64_t kRunsPerWastedStep = 4;

// A climb may rise without end and never arrive, so each edge gets a short one first.
constexpr int64_t kStepsPerAttempt = 25;
constexpr int64_t kMostSteps = 150;

// Compiling a probe counts as so many steps.
constexpr int64_t kStepsPerProbe = 4;

// In powers of two: the most that distance counts against an edge, and what each failed climb adds.
constexpr double kMostRemoteness = 8;
constexpr double kFailurePenalty = 2;

bool IsError(const Finding& finding) { return finding.severity == Severity::kError; }

}  // namespace

Guide::Guide(const Session& session, const InputRanges& ranges, const CheckOptions& check)
    : session_(session), ranges_(ranges) {
  if (!Probe::CanMove(session.model(), ranges)) return;
  for (const Edge& edge : EdgesOf(session.model(), check)) targets_.push_back({edge});
  for (Target& target : targets_) by_node_.emplace(target.edge.node, &target);
}

Observer Guide::Surveyor(const std::shared_ptr<const FuzzCase>& tried) {
  for (Target& target : targets_) target.size = 0;
  return [this, tried](const Node& node, int /*depth*/, const std::vector<Tensor>& operands,
                       std::vector<Tensor>& results) {
    for (auto [place, end] = by_node_.equal_range(&node); place != end; ++place) {
      Target& target = *place->second;
      const size_t operand = std::ranges::find(node.operands(), target.edge.value) - node.operands().begin();
      const Tensor& tensor = operand < operands.size() ? operands[operand] : results[0];
      const std::optional<int64_t> element = target.edge.Highest(tensor);
      if (!element) continue;
      const double height = target.edge.Height(tensor.FloatAt(*element));
      target.element = *element;
      target.size = tensor.size();
      if (height > target.highest) target.nearest = tried;
      target.lowest = std::min(target.lowest, height);
      target.highest = std::max(target.highest, height);
    }
  };
}

void Guide::Learn(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    for (Target& target : targets_)
      target.done |= IsError(finding) && finding.origin.name == target.edge.node->origins.front()->name;
  }
}

// The distance that is left, over that which the cases so far span. Nothing if the edge is not worth a climb.
std::optional<double> Guide::Remoteness(const Target& target) {
  const Edge& edge = target.edge;
  if (target.done || target.highest <= target.lowest) return std::nullopt;
  const bool is_overflow = edge.value == edge.node->result();
  if (is_overflow && std::pow(target.highest, 4) < edge.limit) return std::nullopt;
  const double spans = std::max(edge.Summit() - target.highest, 0.0) / (target.highest - target.lowest);
  return std::min(std::log2(1 + spans), kMostRemoteness) + kFailurePenalty * target.attempts;
}

std::optional<Guide::Start> Guide::Begin(int64_t number) {
  if (wasted_ * kRunsPerWastedStep > number) return std::nullopt;
  current_ = nullptr;
  double least = INFINITY;
  for (Target& target : targets_) {
    const double remoteness = Remoteness(target).value_or(INFINITY);
    if (remoteness >= least) continue;
    least = remoteness;
    current_ = &target;
  }
  if (current_ == nullptr) return std::nullopt;
  climb_.reset();
  steps_ = 0;
  return Start{current_->nearest, current_->attempts++};
}

std::optional<std::vector<Tensor>> Guide::Step(const std::vector<Tensor>& inputs, FuzzRandom& random) {
  const int64_t most_steps = std::min(kStepsPerAttempt * current_->attempts, kMostSteps);
  if (current_->done || current_->size == 0 || steps_ >= most_steps) return std::nullopt;
  try {
    if (!probe_ || &probe_->edge() != &current_->edge) {
      probe_.emplace(session_, current_->edge, ranges_);
      steps_ += kStepsPerProbe;
    }
    // The highest element may be one that can rise no further.
    const bool strays = current_->attempts > 2 && random.OneIn(2);
    if (!climb_) climb_.emplace(*probe_, strays ? random.Below(current_->size) : current_->element, ranges_);
    return climb_->After(inputs, random);
  } catch (const Error& error) {
    // A gradient that takes too much memory, say, is no reason to end the search.
    if (error.kind() == ErrorKind::kInternal) throw;
    current_->done = true;
    return std::nullopt;
  }
}

std::optional<std::vector<Tensor>> Guide::After(const std::vector<Tensor>& inputs, const Outcome& outcome,
                                                FuzzRandom& random) {
  ++steps_;
  if (std::optional<std::vector<Tensor>> next = Step(inputs, random)) return next;
  // The fault may be told at a later node, as a bad index is.
  current_->done |= climb_ && climb_->crossed() && std::ranges::any_of(outcome.findings, IsError);
  if (!current_->done) wasted_ += steps_;
  return std::nullopt;
}

}  // namespace tensorsan
