#include "formats/tensorflow/program.h"

#include <algorithm>

#include "base/limits.h"

namespace tensorsan::tf {
namespace {

enum class Mark : uint8_t { kUnseen, kOpen, kDone };

// The steps that a step needs are its inputs' and then those that it comes after.
std::optional<int> Needed(const Step& step, size_t position) {
  if (position < step.inputs.size()) return step.inputs[position].step;
  position -= step.inputs.size();
  return position < step.after.size() ? std::optional(step.after[position]) : std::nullopt;
}

[[noreturn]] void FailAsCycle(const Function& function, const Step& step) {
  const auto is_old_loop = [](const Step& other) { return other.op.ends_with("NextIteration"); };
  if (std::ranges::any_of(function.steps, is_old_loop)) {
    throw Error(ErrorKind::kUnsupported,
                "it has a loop of TensorFlow 1, made of Switch, Merge and NextIteration",
                std::string(kUseFunctionalControlFlow));
  }
  Fail(ErrorKind::kInvalid, "the graph has a cycle through the node {}", Quoted(step.origin.name));
}

}  // namespace

std::vector<int> Schedule(const Function& function) {
  std::vector<int> roots = function.effects;
  for (const Edge& output : function.outputs) roots.push_back(output.step);
  std::ranges::sort(roots);
  std::vector<Mark> marks(function.steps.size());
  std::vector<int> order;
  std::vector<std::pair<int, size_t>> path;
  const auto visit = [&](int step) {
    if (step == Edge::kOmitted || marks[step] == Mark::kDone) return;
    if (marks[step] == Mark::kOpen) FailAsCycle(function, function.steps[step]);
    marks[step] = Mark::kOpen;
    path.emplace_back(step, 0);
  };
  for (const int root : roots) {
    for (visit(root); !path.empty();) {
      auto& [step, position] = path.back();
      if (const std::optional<int> needed = Needed(function.steps[step], position++)) {
        visit(*needed);
        continue;
      }
      marks[step] = Mark::kDone;
      order.push_back(step);
      path.pop_back();
    }
  }
  if (function.in_order) std::ranges::sort(order);
  return order;
}

std::string ChooseSignature(std::vector<std::string>& offered, const std::string& wanted) {
  auto chosen = std::ranges::find(offered, wanted.empty() ? "serving_default" : wanted);
  if (chosen == offered.end() && wanted.empty() && offered.size() == 1) chosen = offered.begin();
  if (chosen != offered.end()) {
    std::rotate(offered.begin(), chosen, chosen + 1);
    return offered.front();
  }
  if (offered.empty()) throw Error(ErrorKind::kInvalid, "it has no signatures", "name no signature");
  throw Error(ErrorKind::kInvalid,
              wanted.empty() ? "it has several signatures, and none is 'serving_default'"
                             : Format("it has no signature {}", Quoted(wanted)),
              Format("give one as the signature (--signature): {}", Join(offered, ", ", Quoted)));
}

Dims DimsOf(const Shape& shape) {
  Require(std::ssize(shape) <= kMaxRank, "a shape has {} axes, and the limit is {}", shape.size(), kMaxRank);
  Dims dims;
  for (const int64_t size : shape) dims.push_back(size < 0 ? Dim::Unknown() : Dim(size));
  return dims;
}

}  // namespace tensorsan::tf
