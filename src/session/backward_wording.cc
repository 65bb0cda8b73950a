#include "session/backward_wording.h"

#include <cmath>
#include <numeric>

#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/reduction.h"
#include "ops/unary.h"

namespace tensorsan {
namespace {

constexpr int kMostStepsToWhere = 6;

// A forward node as a run met it.
struct Sighting {
  const Node* node = nullptr;
  int count = 0;
  std::vector<Tensor> operands;
  Shape shape;
};

Sighting Sight(const Origin& origin, const ForwardRun& run) {
  Sighting seen;
  const auto observe = [&](const Node& node, int /*depth*/, const std::vector<Tensor>& operands,
                           std::vector<Tensor>& results) {
    if (!IsCopyOf(*node.origins.front(), origin) || operands.empty() || results.empty()) return;
    seen = {&node, seen.count + 1, operands, results[0] ? results[0].shape() : Shape()};
  };
  try {
    run.checker.Observe(run.inputs, observe, run.context);
  } catch (const Error& error) {
    // Only a simulation may have reached the end, and what was seen still counts.
    if (error.kind() == ErrorKind::kInternal || error.kind() == ErrorKind::kCancelled) throw;
  }
  return seen;
}

// A Where that chooses between what the node gives, or something made of it element by element, and another
// value.
const Node* WhereAfter(const Node& node, int steps) {
  for (const Use& use : node.result()->uses()) {
    const Node& user = *use.user;
    if (user.As<Where>() != nullptr && use.operand > 0) return &user;
    if (steps == 0 || user.origins.empty() || user.op().info().flow != Flow::kElementwise ||
        !IsFloat(user.result()->type.element))
      continue;
    if (const Node* where = WhereAfter(user, steps - 1)) return where;
  }
  return nullptr;
}

// The element and the operands of a backward node mean something to the user only if they line up with the
// forward node's.
void TakeForwardOperands(Finding& finding, const Sighting& seen) {
  finding.operands.clear();
  const bool lines_up = seen.count == 1 && seen.node->op().info().flow == Flow::kElementwise &&
                        finding.index && std::ranges::equal(*finding.index, seen.shape, std::less()) &&
                        finding.total == ElementCount(seen.shape);
  if (!lines_up) return finding.index.reset();
  for (size_t i = 0; i < seen.operands.size(); ++i) {
    if (!seen.operands[i]) continue;
    const std::vector<int64_t> strides = BroadcastStrides(seen.operands[i].shape(), seen.shape);
    const int64_t position =
        std::inner_product(strides.begin(), strides.end(), finding.index->begin(), int64_t{0});
    const std::string& name = seen.node->operand(i)->name;
    finding.operands.push_back(
        {name.empty() ? Format("operand {}", i) : name, seen.operands[i].TextAt(position)});
  }
}

std::string HelpForSlope(const Node* node) {
  if (node != nullptr && node->IsOneOf<Sqrt, Pow, ReduceL2>())
    return "a root has no finite slope at zero: add an epsilon under it";
  if (node != nullptr && node->IsOneOf<Asin, Acos, Acosh, Atanh>())
    return "clamp the operand to a little inside the function's domain";
  if (node != nullptr && node->IsOneOf<Div, Reciprocal, Log>())
    return "keep the operand further from zero: add an epsilon, or clamp it";
  return "look for an operand at which this node has no finite slope, or scale its operands down";
}

void WordBirth(Finding& finding, const Sighting& seen, ElementType narrow) {
  const Origin& origin = finding.origin;
  const std::string subject =
      "the gradient of " + (origin.op.empty() ? Quoted(origin.name) : Printable(origin.op));
  TakeForwardOperands(finding, seen);
  if (finding.kind == FindingKind::kUnderflow) {
    finding.message = subject + " underflows in fp16, even at the greatest loss scale";
    finding.help = "the gradients span more than fp16 does: keep this stretch in float32, or train in bf16";
  } else if (finding.kind == FindingKind::kOverflow) {
    finding.message = Format("{} overflows {}", subject, narrow == ElementType::kBF16 ? "bf16" : "fp16");
    finding.help = "keep this node in float32";
  } else if (finding.kind == FindingKind::kNan || finding.kind == FindingKind::kInf) {
    finding.message = Format("{} {}", subject,
                             finding.kind == FindingKind::kNan ? "is NaN"
                             : finding.value                   ? "is infinite"
                                                               : "overflows");
    if (finding.operands.size() == 1) finding.message += " at " + finding.operands[0].value;
    finding.help = HelpForSlope(seen.node);
  }
}

}  // namespace

Finding AsGradientFinding(Finding finding, const BackwardModel& backward, const ForwardRun& run) {
  finding.in_gradient = true;
  const OriginPtr forward = backward.ForwardOf(finding.origin);
  if (forward != nullptr) finding.origin = *forward;
  const Sighting seen = Sight(finding.origin, run);
  if (forward != nullptr) {
    WordBirth(finding, seen, run.options.as);
  } else {
    finding.message += ", which harms no output but spoils the gradient";
  }
  const bool may_be_discarded =
      finding.kind == FindingKind::kNan || (forward == nullptr && finding.kind != FindingKind::kUnderflow);
  if (const Node* where =
          seen.node != nullptr && may_be_discarded ? WhereAfter(*seen.node, kMostStepsToWhere) : nullptr) {
    finding.cause =
        Format("{} sends zero back into the branch that it discards, and zero times inf or NaN is NaN",
               Describe(*where));
    finding.help = "give the discarded elements a safe operand too, with a second Where before this node";
  }
  constexpr std::string_view kOutput = "output ";
  if (finding.effect.starts_with(kOutput)) finding.effect.replace(0, kOutput.size(), "the gradient for ");
  return finding;
}

}  // namespace tensorsan
