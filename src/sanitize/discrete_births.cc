#include <algorithm>
#include <cmath>

#include "base/float_flags.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "sanitize/births.h"
#include "sanitize/dependence.h"
#include "sanitize/explain.h"
#include "sanitize/quantizers.h"
#include "sanitize/shadow.h"

namespace tensorsan {
namespace {

using Data = std::vector<Traced>;

// Makes an error of each fault that has changed some of these elements, and returns the other elements.
Mask Blame(Ledger& ledger, const Traced& traced, Mask elements, const std::string& effect) {
  const Mask all = elements;
  for (const Taint& taint : traced.taints) {
    const Mask changed = taint.spoiled | Changed(traced.value, taint.shadow);
    if (changed & all) ledger.Harm(taint.fault, taint.trail, effect);
    elements = elements - changed;
  }
  return elements;
}

void OpenZeroDivisors(const Trial& trial, const Execution& run, const std::vector<int64_t>& elements,
                      Traced& result) {
  const Mask own = Blame(trial.ledger, result, Mask::Of(result.value.shape(), elements),
                         Format("it becomes a zero divisor at {}", Describe(run.node)));
  if (!own) return;
  const auto explain = [&] { return ExplainDivisionByZero(run, own); };
  result.Add({.fault = trial.ledger.Open(*run.node.origins.front(), FindingKind::kDivZero, explain),
              .spoiled = own});
}

void OpenBadIndices(const Trial& trial, const Execution& run, const std::vector<IndexFault>& faults,
                    const Data& operands, Data& results) {
  const int operand = faults[0].operand;
  std::vector<int64_t> positions;
  for (const IndexFault& bad : faults) positions.push_back(bad.element);
  std::vector<Mask> own(operands.size());
  own[operand] = Blame(trial.ledger, operands[operand], Mask::Of(run.operands[operand].shape(), positions),
                       Format("it becomes an index out of bounds at {}", Describe(run.node)));
  if (!own[operand]) return;
  const auto fault = trial.ledger.Open(*run.node.origins.front(), FindingKind::kOutOfBounds, [&] {
    const auto first = std::ranges::find(faults, own[operand].First(), &IndexFault::element);
    Finding finding = ExplainBadIndex(run, *first, own[operand]);
    finding.cause = TraceToInput(operands[operand].lineage, first->value, trial.model, trial.inputs);
    return finding;
  });
  const std::vector<Mask> spoiled = Dependents(run, own);
  for (size_t i = 0; i < results.size(); ++i) results[i].Add({.fault = fault, .spoiled = spoiled[i]});
}

void OpenRace(const Trial& trial, const Execution& run, Traced& result) {
  const Mask raced =
      Mask::Of(result.value.shape(), RacingElements(run.node.op(), run.operands)) - result.Spoiled();
  if (!raced) return;
  const auto explain = [&] { return ExplainRace(run, raced); };
  result.Add(
      {.fault = trial.ledger.Open(*run.node.origins.front(), FindingKind::kRace, explain), .spoiled = raced});
}

void OpenBrokenRule(const Trial& trial, const Execution& run, const Guard& guard, const Data& operands,
                    Traced& result) {
  const Mask flagged = Mask::OfNonZero(run.operands[1]);
  const Mask own = guard.stops ? Blame(trial.ledger, operands[1], flagged,
                                       Format("it stops the run at {}", Describe(run.node)))
                               : flagged - operands[1].Spoiled();
  if (!own) return;
  const Mask spoiled = result.value.size() > 0 ? own.BroadcastTo(result.value.shape()) : Mask();
  const auto explain = [&] { return ExplainBrokenRule(run, guard, spoiled); };
  result.Add({.fault = trial.ledger.Open(*run.node.origins.front(), KindOf(guard), explain),
              .spoiled = spoiled,
              .misshapen = guard.stops && !spoiled});
}

// Hashes and random generators are written in these, and mean to wrap.
bool IsModular(ElementType type) { return type == ElementType::kU32 || type == ElementType::kU64; }

// What an integer operator would give with no bounds, to float64's precision. Absent if it cannot wrap.
Tensor UnwrappedResult(const Execution& run) {
  const Node& node = run.node;
  if (IsModular(run.operands[0].element())) return {};
  if (node.IsOneOf<Cast, CastLike>()) return Convert(run.operands[0], ElementType::kF64);
  if (const Tensor sums = UnboundedSums(run, run.operands)) return Convert(sums, ElementType::kF64);
  const bool reduces = node.IsOneOf<ReduceSum, ReduceProd, ReduceL1, ReduceSumSquare, CumSum, CumProd>();
  const bool scatters = node.IsOneOf<ScatterElements, ScatterND>();
  if (!reduces && !scatters && !node.IsOneOf<Add, Sub, Mul, Div, Pow, Neg, Abs, Sum, MatMul, Gemm, Einsum>())
    return {};
  std::vector<Tensor> operands = run.operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] && !((reduces || scatters) && i == 1))
      operands[i] = Convert(operands[i], ElementType::kF64);
  }
  const std::vector<Tensor> results = run.RerunInFloat64(operands);
  return results.empty() ? Tensor() : results[0];
}

void OpenWrap(const Trial& trial, const Execution& run, const Data& operands, Traced& result) {
  const Tensor unwrapped = UnwrappedResult(run);
  if (!unwrapped) return;
  const Wide<double> wide(unwrapped);
  const Wide<double> actual(result.value);
  // A wrap moves a value by the whole range, which float64's own rounding never does. A float that does not
  // fit a tiny integer becomes zero.
  const ElementType type = result.value.element();
  const double least_move = IsTiny(type) ? 1 : std::ldexp(1.0, BitWidth(type) - 1);
  const Shape& shape = result.value.shape();
  Mask wrapped = Mask::Where(shape, [&](int64_t i) { return !(std::abs(wide[i] - actual[i]) < least_move); });
  wrapped = wrapped - result.Spoiled();
  // Where an operand had wrapped already, this only undoes or repeats that.
  std::vector<Mask> changed(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    for (const Taint& taint : operands[i].taints)
      changed[i] = changed[i] | Changed(operands[i].value, taint.shadow);
  }
  wrapped = wrapped - Dependents(run, changed)[0];
  if (!wrapped) return;
  const auto fault = trial.ledger.Open(*run.node.origins.front(), FindingKind::kIntOverflow,
                                       [&] { return ExplainWrap(run, wrapped, unwrapped); });
  const bool is_exact = run.node.IsOneOf<Cast, CastLike>() && run.operands[0].element() == ElementType::kI64;
  const Mask lost =
      is_exact ? Mask()
               : wrapped & Mask::Where(shape, [&](int64_t i) { return !(std::abs(wide[i]) < 0x1p53); });
  Taint taint{.fault = fault, .spoiled = lost};
  if (wrapped - lost) {
    taint.shadow = Overwritten(Convert(result.value, ElementType::kI64), wrapped - lost,
                               is_exact ? run.operands[0] : unwrapped);
  }
  result.Add(std::move(taint));
}

}  // namespace

void OpenDiscreteFaults(const Trial& trial, const Execution& run, const ReportedFaults& reported,
                        const Data& operands, Data& results) {
  if (const auto* guard = run.node.As<Guard>())
    return OpenBrokenRule(trial, run, *guard, operands, results[0]);
  if (!reported.bad_quotients.empty()) OpenZeroDivisors(trial, run, reported.bad_quotients, results[0]);
  if (!reported.bad_indices.empty()) OpenBadIndices(trial, run, reported.bad_indices, operands, results);
  if (run.fault_flags == 0 || run.operands.empty()) return;
  OpenRace(trial, run, results[0]);
  if (OpenSaturation(trial, run, results[0])) return;
  if (IsInteger(results[0].value.element()) && reported.bad_quotients.empty())
    OpenWrap(trial, run, operands, results[0]);
}

}  // namespace tensorsan
