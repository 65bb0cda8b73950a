#include "sanitize/explain.h"

#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/views.h"
#include "ops/wide.h"
#include "tensor/strings.h"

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
  if (HoldsStrings(tensor)) return Describe(tensor);
  // It may be a large weight, so it is read piece by piece.
  std::array<double, 1024> piece{};
  std::pair<double, int64_t> lowest = {NAN, 0};
  std::pair<double, int64_t> highest = lowest;
  for (int64_t first = 0; first < tensor.size(); first += std::ssize(piece)) {
    const int64_t count = std::min(std::ssize(piece), tensor.size() - first);
    ConvertElements(tensor.element(), tensor.data() + first * ByteWidth(tensor.element()), ElementType::kF64,
                    piece.data(), count);
    for (int64_t i = 0; i < count; ++i) {
      if (std::isnan(lowest.first) || piece[i] < lowest.first) lowest = {piece[i], first + i};
      if (std::isnan(highest.first) || piece[i] > highest.first) highest = {piece[i], first + i};
    }
  }
  return Format("{} from {} to {}", Describe(tensor), tensor.TextAt(lowest.second),
                tensor.TextAt(highest.second));
}

// The position in a broadcast operand that feeds a position of the result.
int64_t FeedingPosition(const Tensor& operand, const Shape& result, int64_t position) {
  if (operand.size() == 1) return 0;
  const std::vector<int64_t> index = Unravel(position, result);
  const std::vector<int64_t> strides = BroadcastStrides(operand.shape(), result);
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

// Its consequences may yet make it an error.
Finding Opened(FindingKind kind, const Origin& origin) {
  return {.kind = kind, .severity = StopsRun(kind) ? Severity::kError : Severity::kNote, .origin = origin};
}

Finding AtNode(FindingKind kind, const Node& node, const std::vector<Tensor>& operands,
               FunctionRef<std::string(const Tensor&)> spell) {
  Finding finding = Opened(kind, *node.origins.front());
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

std::string_view ShortName(ElementType type) {
  return type == ElementType::kF16 ? "fp16" : type == ElementType::kBF16 ? "bf16" : LongName(type);
}

// "Pow gives", or "the weight 'w' holds".
std::string Subject(const Origin& origin, bool is_stored) {
  if (!is_stored) return Format("{} gives", Printable(origin.op));
  return Format("the {} {} holds", origin.kind == Origin::Kind::kInput ? "input" : "weight",
                Quoted(origin.name));
}

Finding AtRounding(FindingKind kind, const Rounding& rounding, const Mask& elements) {
  Finding finding = Opened(kind, rounding.origin);
  if (const Execution* run = rounding.producer) {
    const auto result = std::ranges::find(run->results, rounding.before.shape(), &Tensor::shape);
    finding = AtElement(kind, *run, result - run->results.begin(), elements);
  }
  Locate(finding, rounding.before, elements);
  return finding;
}

constexpr const char* kUnbake =
    "write -1 or 0 for the batch in the target shape, or export with a dynamic batch";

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
  if (const ElementType type = run.results[0].element();
      IsTiny(type) && !finding.operands.empty() &&
      ((run.fault_flags & FE_OVERFLOW) != 0 || HasInfiniteOperand(run))) {
    return {Format("for {}, as {} ends at {}", operand(0), type, LargestFinite(type)),
            "scale the values into that range, or set saturate=1"};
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
  Finding finding = Opened(FindingKind::kNan, origin);
  finding.message = Subject(origin, true) + " NaN";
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

Finding ExplainInfinity(const Execution& run, size_t result, const Mask& elements, const Tensor& shadow,
                        ElementType stored) {
  Finding finding = AtElement(FindingKind::kInf, run, result, elements);
  const double wide = shadow ? shadow.FloatAt(elements.First()) : *finding.value;
  if (!std::isfinite(wide) && (run.fault_flags & FE_DIVBYZERO) != 0) {
    const bool divides = run.node.IsOneOf<Div, Reciprocal>();
    finding.message =
        Format("{} gives {} {}", OpOf(run.node), wide, divides ? "by dividing by zero" : "at its pole");
    finding.help =
        divides ? kGuardDivisor : "keep the operand away from the pole: add an epsilon, or clamp it";
    return finding;
  }
  if (ByteWidth(stored) == 2) finding.kind = FindingKind::kOverflow;
  finding.message = Format("{} gives {:.4g}, and {} ends at {:.5g}", OpOf(run.node), wide, ShortName(stored),
                           LargestFinite(stored));
  finding.help = run.node.As<Exp>() != nullptr
                     ? "subtract the largest value before Exp, or clamp its operand"
                     : "scale its operands down, or compute this stretch in a wider type";
  return finding;
}

Finding ExplainFragileNan(const Node& step) {
  Finding finding{.kind = FindingKind::kNan, .origin = *step.origins.front()};
  finding.message = Format(
      "{} and the nodes fused with it give NaN, but one by one they round otherwise and do not", OpOf(step));
  finding.effect = "an output of the tuned path holds NaN";
  finding.help = "look for a difference or a divisor that is zero but for rounding, and add an epsilon";
  return finding;
}

Finding ExplainInnerOverflow(const Execution& run) {
  Finding finding = AtNode(FindingKind::kInf, run.node, run.operands);
  finding.message =
      Format("{} overflows inside, and gives a result that is finite but wrong", OpOf(run.node));
  finding.help = "scale its operands down";
  return finding;
}

Finding ExplainOverflow(const Rounding& rounding, const Mask& elements) {
  Finding finding = AtRounding(FindingKind::kOverflow, rounding, elements);
  finding.message =
      Format("{} {:.6g}, and {} ends at {:.5g}", Subject(rounding.origin, rounding.producer == nullptr),
             *finding.value, ShortName(rounding.type), LargestFinite(rounding.type));
  finding.help = Format("{} in float32, as `tensorsan convert --to {}` does",
                        rounding.producer != nullptr ? "keep this node and those after it"
                                                     : "scale it down, or keep it and its users",
                        ShortName(rounding.type));
  if (std::isfinite(rounding.after.FloatAt(elements.First())))
    finding.message += ", where converters clamp it";
  return finding;
}

Finding ExplainUnderflow(const Rounding& rounding, const Mask& elements) {
  Finding finding = AtRounding(FindingKind::kUnderflow, rounding, elements);
  finding.message =
      Format("{} {:.4g}, which is {:.4g} in {}", Subject(rounding.origin, rounding.producer == nullptr),
             *finding.value, rounding.after.FloatAt(elements.First()), ShortName(rounding.type));
  finding.help = Format("{} in float32, as `tensorsan convert --to {}` does",
                        rounding.producer == nullptr && rounding.before.size() == 1
                            ? "raise it to 6.2e-05 or more, or keep it and its users"
                            : "scale the values up, or keep this stretch",
                        ShortName(rounding.type));
  return finding;
}

Finding ExplainClamp(const Origin& origin, const Tensor& constant, ElementType type) {
  Finding finding = Opened(FindingKind::kOverflow, origin);
  const Wide<double> values(constant);
  const double largest = LargestFinite(type);
  Locate(finding, constant, Mask::Where(constant.shape(), [&](int64_t i) {
           return std::isfinite(values[i]) && std::abs(values[i]) > largest;
         }));
  finding.message = Format("{} {:.6g}, and {} ends at {:.5g}", Subject(origin, true), *finding.value,
                           ShortName(type), largest);
  finding.effect = "it is clamped, as converters do; --no-clamp makes it infinite, as a plain cast does";
  return finding;
}

Finding ExplainWrap(const Execution& run, const Mask& elements, const Tensor& unwrapped) {
  Finding finding = AtElement(FindingKind::kIntOverflow, run, 0, elements);
  finding.value = unwrapped.FloatAt(elements.First());
  const std::string meant =
      run.node.IsOneOf<Cast, CastLike>() ? finding.operands[0].value : Format("{:.16g}", *finding.value);
  finding.message = Format("{} gives {} for {}, which does not fit {}", OpOf(run.node),
                           run.results[0].TextAt(elements.First()), meant, run.results[0].element());
  finding.help = "compute in a wider type, or clamp the value first";
  return finding;
}

Finding ExplainSaturation(const Execution& run, const Mask& elements, bool collapsed) {
  Finding finding = AtNode(FindingKind::kSaturation, run.node, run.operands);
  Locate(finding, run.operands[0], elements);
  finding.message = collapsed ? Format("{} has so large a scale that {:.4g} becomes zero, as most values do",
                                       OpOf(run.node), *finding.value)
                              : Format("{} clips {:.4g} to the code {}", OpOf(run.node), *finding.value,
                                       run.results[0].TextAt(elements.First()));
  finding.help = collapsed ? "calibrate it without masks and outliers, or leave this tensor in float"
                           : "calibrate it on data like this, or leave this tensor in float";
  return finding;
}

Finding ExplainRace(const Execution& run, const Mask& elements) {
  Finding finding = AtElement(FindingKind::kRace, run, 0, elements);
  finding.message =
      Format("{} writes different updates to one element, and the last to come wins", OpOf(run.node));
  finding.help = "make the indices unique, or give it a reduction such as add or max";
  return finding;
}

Finding ExplainRace(const Race& race) {
  const auto deed = [](const Race::Access& access) { return access.writes ? "writes" : "reads"; };
  Finding finding{.kind = FindingKind::kRace, .origin = race.second.origin, .other = race.first.origin};
  finding.message = Format("{} {} the variable {} while {} {} it, and nothing orders the two",
                           Printable(race.second.origin.op), deed(race.second), Quoted(race.variable),
                           Printable(race.first.origin.op), deed(race.first));
  finding.effect = "the result depends on the schedule; here the other node always runs first";
  finding.help = "make one depend on the other, with tf.control_dependencies or inside a tf.function";
  return finding;
}

FindingKind KindOf(const Guard& guard) {
  return guard.kind == Guard::Kind::kUninitialized ? FindingKind::kUninitialized
         : guard.kind == Guard::Kind::kShape       ? FindingKind::kShape
                                                   : FindingKind::kOutOfBounds;
}

Finding ExplainBrokenRule(const Execution& run, const Guard& guard, const Mask& elements) {
  Finding finding = Opened(KindOf(guard), *run.node.origins.front());
  finding.severity = guard.stops ? Severity::kError : Severity::kNote;
  finding.message = Format("{} {}", OpOf(run.node), Printable(guard.message));
  finding.help = Printable(guard.help);
  if (!elements) return finding;
  Locate(finding, run.results[0], elements);
  const std::string& name = run.node.operand(0)->name;
  if (guard.names_value) {
    finding.operands.push_back({name.empty() ? "index" : name, run.results[0].TextAt(elements.First())});
  } else {
    finding.value.reset();
  }
  return finding;
}

Finding ExplainBadIndex(const Execution& run, const IndexFault& first, const Mask& elements) {
  Finding finding = AtNode(FindingKind::kOutOfBounds, run.node, run.operands);
  Locate(finding, run.operands[first.operand], elements);
  // The reader has spelled these in other operators, whose indices would mean nothing to the user.
  const std::string& op = run.node.origins.front()->op;
  if (op.starts_with("Sequence") || op == "ConcatFromSequence") {
    finding.message = Format("{} is given {}", OpOf(run.node),
                             op.starts_with('S') ? "a position outside its sequence" : "an empty sequence");
    finding.help = "test the sequence's length first";
    return finding;
  }
  if (op == "SplitToSequence") {
    finding.message = Format("{} is given lengths that do not fit its axis", OpOf(run.node));
    finding.help = "give one positive length, or a list without negative ones that adds up to the axis";
    return finding;
  }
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

Finding ExplainBakedBatch(const Node& reshape, std::string effect) {
  Finding finding = Opened(FindingKind::kShape, *reshape.origins.front());
  finding.message = Format("{} has the batch size baked into its target, {}", OpOf(reshape),
                           Printable(ToString(*reshape.operand(1)->type.contents)));
  finding.effect = std::move(effect);
  finding.help = kUnbake;
  return finding;
}

Finding ExplainUndeclaredShape(const Node& node, bool baked, const std::string& output, const Shape& shape,
                               const ShapeDispute& dispute) {
  const std::string dispute_text = Format("output {} has the shape {}, but the file declares {}",
                                          Quoted(output), ToString(shape), dispute.expected);
  Finding finding =
      baked ? ExplainBakedBatch(node, dispute_text) : Opened(FindingKind::kShape, *node.origins.front());
  if (!baked) {
    finding.message = dispute_text;
    finding.effect = "code that trusts the declared shape will misread it";
    finding.help = "if the result is right, correct the declaration, or export with this axis dynamic";
    if (dispute.only_by_name) finding.severity = Severity::kNote;
  }
  if (finding.severity == Severity::kError) finding.outputs = {output};
  return finding;
}

}  // namespace tensorsan
