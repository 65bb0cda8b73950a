#include "sanitize/dependence.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using Masks = std::vector<Mask>;

Masks Everything(const Execution& run) {
  Masks masks;
  for (const Tensor& result : run.results) masks.push_back(Mask::All(result.shape()));
  return masks;
}

Masks OfEach(const Execution& run, const std::vector<Tensor>& results, Mask (*mark)(const Tensor&)) {
  if (results.empty()) return Everything(run);
  Masks masks;
  for (const Tensor& result : results) masks.push_back(mark(result));
  return masks;
}

bool IsData(const Execution& run, size_t operand) {
  const OpInfo& info = run.node.op().info();
  return run.operands[operand] && !info.shape_operands.Contains(operand) &&
         !info.index_operands.Contains(operand);
}

// x != x is how some exporters spell IsNaN.
bool TestsForNan(const Node& node) {
  return node.IsOneOf<IsNaN, IsInf>() || (node.As<Equal>() != nullptr && node.operand(0) == node.operand(1));
}

Mask ThroughElementwise(const Execution& run, const Masks& marked) {
  const Shape& shape = run.results[0].shape();
  const auto spread = [&](size_t operand) { return marked[operand].BroadcastTo(shape); };
  const auto non_zero = [&](size_t operand) {
    return Mask::OfNonZero(run.operands[operand]).BroadcastTo(shape);
  };
  if (TestsForNan(run.node)) return {};
  if (run.node.As<Where>() != nullptr) {
    const Mask chosen = non_zero(0);
    return spread(0) | (spread(1) & chosen) | (spread(2) - chosen);
  }
  Mask all;
  for (size_t i = 0; i < marked.size(); ++i) all = all | spread(i);
  if (!run.node.IsOneOf<And, Or, Mul>()) return all;
  // A sound false, true or zero settles the result, whatever the other operand is, short of NaN or infinity.
  Mask settled;
  for (const size_t i : {0, 1}) {
    settled = settled | ((run.node.As<Or>() != nullptr ? non_zero(i) : all - non_zero(i)) - spread(i));
  }
  return all - (settled - Mask::OfNan(run.results[0]));
}

// An operator that only moves elements moves the marks in the same way.
Masks ThroughMove(const Execution& run, const Masks& marked) {
  std::vector<Tensor> operands = run.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (IsData(run, i)) operands[i] = marked[i].Flags(operands[i].shape());
  }
  return OfEach(run, run.Rerun(operands), Mask::OfNonZero);
}

// Makes NaN of the marked elements and of no others, and sees where that shows.
Masks ThroughArithmetic(const Execution& run, const Masks& marked) {
  const auto is_float = [](const Tensor& tensor) { return IsFloat(tensor.element()); };
  const bool gives_floats = std::ranges::all_of(run.results, is_float);
  const bool only_first =
      std::none_of(marked.begin() + 1, marked.end(), [](const Mask& mask) { return !!mask; });
  if (!gives_floats || only_first) {
    const Tensor spread = run.node.op().Spread(run.operands, marked[0].Flags(run.operands[0].shape()));
    if (spread) return Masks(run.results.size(), Mask::OfNonZero(spread));
  }
  if (std::ranges::any_of(run.operands, HoldsStrings)) return Everything(run);  // Text has no NaN.
  std::vector<Tensor> operands = run.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    Tensor& operand = operands[i];
    if (!IsData(run, i)) continue;
    if (!is_float(operand) && (marked[i] || !gives_floats)) operand = Convert(operand, ElementType::kF64);
    operand = Overwritten(operand, Mask::OfNan(operand) | Mask::OfInfinity(operand), 1);
    operand = Overwritten(operand, marked[i], NAN);
  }
  const std::vector<Tensor> probed = run.Rerun(operands);
  Masks masks = OfEach(run, probed, Mask::OfNan);
  for (size_t i = 0; i < probed.size(); ++i) {
    if (!is_float(probed[i])) masks[i] = Mask::All(probed[i].shape());
  }
  return masks;
}

// Gives the marked indices other values, over data whose elements all differ, and sees what changes.
Masks ThroughIndices(const Execution& run, const Masks& marked, size_t position) {
  std::vector<Tensor> operands = run.operands;
  int64_t serial = 1;
  for (size_t i = 0; i < operands.size() && run.node.op().info().flow == Flow::kMove; ++i) {
    if (!IsData(run, i)) continue;
    operands[i] = Tensor::Uninitialized(ElementType::kI64, operands[i].shape());
    const std::span<int64_t> numbers = operands[i].mutable_values<int64_t>();
    std::iota(numbers.begin(), numbers.end(), serial);
    serial += std::ssize(numbers);
  }
  const std::vector<Tensor> before = run.Rerun(operands);
  const Mask non_zero = marked[position] & Mask::OfNonZero(operands[position]);
  operands[position] = Overwritten(Overwritten(operands[position], marked[position], 1), non_zero, 0);
  const std::vector<Tensor> after = run.Rerun(operands);
  if (before.empty() || after.empty()) return Everything(run);
  Masks masks;
  for (size_t i = 0; i < before.size(); ++i) masks.push_back(Mask::OfDifference(before[i], after[i]));
  return masks;
}

}  // namespace

Masks Dependents(const Execution& run, const Masks& marked) {
  const OpInfo& info = run.node.op().info();
  Masks masks(run.results.size());
  if (info.flow == Flow::kShapeOf) return masks;
  const auto add = [&](const Masks& more) {
    for (size_t i = 0; i < masks.size(); ++i) masks[i] = masks[i] | more[i];
  };
  bool through_data = false;
  for (size_t i = 0; i < marked.size(); ++i) {
    if (!marked[i]) continue;
    if (info.shape_operands.Contains(i)) return Everything(run);
    if (info.flow != Flow::kElementwise && info.index_operands.Contains(i)) {
      add(ThroughIndices(run, marked, i));
    } else {
      through_data = true;
    }
  }
  if (!through_data) return masks;
  if (info.flow == Flow::kElementwise) {
    masks[0] = ThroughElementwise(run, marked);
  } else {
    add(info.flow == Flow::kMix ? ThroughArithmetic(run, marked) : ThroughMove(run, marked));
  }
  return masks;
}

}  // namespace tensorsan
