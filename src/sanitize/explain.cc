#include "sanitize/explain.h"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/views.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

constexpr int64_t kMostElementsListed = 8;
constexpr size_t kMostOperandsListed = 8;

std::string Summary(const Tensor& tensor) {
  if (tensor.rank() == 0) return tensor.TextAt(0);
  if (tensor.size() == 0) return Describe(tensor);
  if (tensor.rank() == 1 && tensor.size() <= kMostElementsListed) {
    std::vector<int64_t> positions(tensor.size());
    std::iota(positions.begin(), positions.end(), 0);
    return Format("[{}]", Join(positions, ", ", [&](int64_t position) { return tensor.TextAt(position); }));
  }
  const Tensor wide = Convert(tensor, ElementType::kF64);
  const std::span<const double> values = wide.values<double>();
  int64_t lowest = 0;
  int64_t highest = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (std::isnan(values[lowest]) || values[i] < values[lowest]) lowest = i;
    if (std::isnan(values[highest]) || values[i] > values[highest]) highest = i;
  }
  return Format("{} from {} to {}", Describe(tensor), tensor.TextAt(lowest), tensor.TextAt(highest));
}

// The position in a broadcast operand that feeds a position of the result.
int64_t FeedingPosition(const Tensor& operand, const Shape& result, int64_t position) {
  if (operand.size() == 1) return 0;
  const std::vector<int64_t> index = Unravel(position, result);
  const std::vector<int64_t> strides = BroadcastStrides(operand.shape(), result);
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

Finding AtNode(FindingKind kind, const Node& node, const std::vector<Tensor>& operands,
               FunctionRef<std::string(const Tensor&)> spell) {
  Finding finding{.kind = kind, .origin = *node.origins.front()};
  for (size_t i = 0; i < operands.size() && i < kMostOperandsListed; ++i) {
    if (!operands[i]) continue;
    const std::string& name = node.operand(i)->name;
    finding.operands.push_back({name.empty() ? Format("operand {}", i) : name, spell(operands[i])});
  }
  return finding;
}

Finding AtNode(FindingKind kind, const Node& node, const std::vector<Tensor>& operands) {
  return AtNode(kind, node, operands, [](const Tensor& operand) { return Summary(operand); });
}

void Locate(Finding& finding, const Tensor& tensor, const Mask& elements) {
  finding.index = Unravel(elements.First(), tensor.shape());
  finding.value = tensor.FloatAt(elements.First());
  finding.count = elements.Count();
  finding.total = tensor.size();
}

Finding AtElement(FindingKind kind, const Execution& run, size_t result, const Mask& elements) {
  const Tensor& tensor = run.results[result];
  Finding finding = AtNode(kind, run.node, run.operands, [&](const Tensor& operand) {
    if (run.node.op().info().flow != Flow::kElementwise) return Summary(operand);
    return operand.TextAt(FeedingPosition(operand, tensor.shape(), elements.First()));
  });
  Locate(finding, tensor, elements);
  return finding;
}

std::string OpOf(const Node& node) { return Printable(node.origins.front()->op); }

struct Cause {
  std::string what;
  std::string help;
};

bool HasInfiniteOperand(const Execution& run) {
  return std::ranges::any_of(run.operands, [](const Tensor& operand) { return !!Mask::OfInfinity(operand); });
}

constexpr const char* kGuardDivisor = "keep the divisor away from zero: add an epsilon, or clamp it";

Cause CauseOfNan(const Execution& run, const Finding& finding) {
  const Node& node = run.node;
  const auto operand = [&](size_t i) { return finding.operands[i].value; };
  if (HasInfiniteOperand(run)) {
    if (node.IsOneOf<Softmax, LogSoftmax>()) {
      return {"for a row that is all -inf, or holds +inf",
              "leave each row one unmasked entry, or mask with a large finite number instead of -inf"};
    }
    if (node.IsOneOf<Add, Sub, Mul, Div>() && (operand(0).ends_with("inf") || operand(1).ends_with("inf"))) {
      return {Format("from {} and {}", operand(0), operand(1)),
              "select with Where instead of computing with an infinity, or store a large finite number"};
    }
  }
  if (node.IsOneOf<Div, Mod>())
    return {Format("by dividing {} by {}", operand(0), operand(1)), kGuardDivisor};
  if (node.IsOneOf<Sqrt, Log>() || (node.As<Pow>() != nullptr && operand(0).starts_with('-'))) {
    return {Format("for the negative number {}", operand(0)),
            "clamp the operand so that it cannot be negative"};
  }
  if (node.IsOneOf<Asin, Acos, Acosh, Atanh>()) {
    return {Format("for {}, which is outside its domain", operand(0)),
            "clamp the operand to the function's domain"};
  }
  if (node.As<BatchNormalization>() != nullptr) {
    return {"from its statistics", "check that each stored variance, with epsilon, is positive"};
  }
  if (!run.operands.empty() && run.operands[0] && run.operands[0].size() == 0) {
    return {"over no elements", "handle the empty input before this node"};
  }
  if ((run.fault_flags & FE_OVERFLOW) != 0) return {"after an overflow inside it", "scale its operands down"};
  return {"from operands that hold none", "look for a zero divisor or an infinity among its operands"};
}

}  // namespace

Finding ExplainStoredNan(const Origin& origin, const Tensor& tensor, const Mask& elements) {
  const bool is_input = origin.kind == Origin::Kind::kInput;
  Finding finding{.kind = FindingKind::kNan, .origin = origin};
  finding.message = Format("the {} {} holds NaN", is_input ? "input" : "weight", Quoted(origin.name));
  finding.help = is_input ? "clean the data, or check the code that prepares it"
                          : "the file itself is faulty: export it again from a checkpoint without NaN";
  Locate(finding, tensor, elements);
  return finding;
}

Finding ExplainNan(const Execution& run, size_t result, const Mask& elements) {
  Finding finding = AtElement(FindingKind::kNan, run, result, elements);
  const Cause cause = CauseOfNan(run, finding);
  finding.message = Format("{} gives NaN {}", OpOf(run.node), cause.what);
  finding.help = cause.help;
  return finding;
}

Finding ExplainInfinity(const Execution& run, size_t result, const Mask& elements, const Tensor& shadow) {
  Finding finding = AtElement(FindingKind::kInf, run, result, elements);
  const ElementType element = run.results[result].element();
  const double wide = shadow ? shadow.FloatAt(elements.First()) : *finding.value;
  if (!std::isfinite(wide) && (run.fault_flags & FE_DIVBYZERO) != 0) {
    const bool divides = run.node.IsOneOf<Div, Reciprocal>();
    finding.message =
        Format("{} gives {} {}", OpOf(run.node), wide, divides ? "by dividing by zero" : "at its pole");
    finding.help =
        divides ? kGuardDivisor : "keep the operand away from the pole: add an epsilon, or clamp it";
    return finding;
  }
  finding.message =
      Format("{} gives {:.4g}, and {} ends at {:.5g}", OpOf(run.node), wide, element, LargestFinite(element));
  finding.help = run.node.As<Exp>() != nullptr
                     ? "subtract the largest value before Exp, or clamp its operand"
                     : "scale its operands down, or compute this stretch in a wider type";
  return finding;
}

Finding ExplainInnerOverflow(const Execution& run) {
  Finding finding = AtNode(FindingKind::kInf, run.node, run.operands);
  finding.message =
      Format("{} overflows inside, and gives a result that is finite but wrong", OpOf(run.node));
  finding.help = "scale its operands down";
  return finding;
}

Finding ExplainBadIndex(const Execution& run, const IndexFault& first, const Mask& elements) {
  Finding finding = AtNode(FindingKind::kOutOfBounds, run.node, run.operands);
  Locate(finding, run.operands[first.operand], elements);
  finding.message =
      Format("{} is given the index {}, on an axis of size {}", OpOf(run.node), first.value, first.extent);
  finding.help = Format("keep {} below {}; for a table of positions, shorten the input",
                        Quoted(run.node.operand(first.operand)->name), first.extent);
  return finding;
}

Finding ExplainDivisionByZero(const Execution& run, const Mask& elements) {
  Finding finding = AtElement(FindingKind::kDivZero, run, 0, elements);
  finding.value.reset();
  finding.message = Format("{} divides the integer {} by zero", OpOf(run.node), finding.operands[0].value);
  finding.help = "handle the case of a zero divisor, or make it at least 1";
  return finding;
}

Finding ExplainBadShape(const Node& node, const std::vector<Tensor>& operands, const Error& error) {
  Finding finding = AtNode(FindingKind::kShape, node, operands, [](const Tensor& operand) {
    const bool lists_sizes = IsInteger(operand.element()) && operand.rank() <= 1;
    return lists_sizes ? Summary(operand) : Describe(operand);
  });
  finding.message = Format("{} cannot run: {}", OpOf(node), error.message());
  finding.help =
      node.As<Reshape>() != nullptr && node.operand(1)->type.constant
          ? "the target shape is a constant: if the export fixed a size that should vary, write -1 or "
            "take it from the operand's shape"
          : "check the inputs' sizes against each other, and against those that the model was exported with";
  return finding;
}

}  // namespace tensorsan
