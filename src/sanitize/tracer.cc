#include "sanitize/tracer.h"

#include <algorithm>
#include <map>

#include "base/float_flags.h"
#include "ops/cast.h"
#include "ops/interpreter.h"
#include "sanitize/dependence.h"
#include "sanitize/explain.h"
#include "sanitize/shadow.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

// An overflow inside a node counts only if it moves the result by more than any rounding would.
constexpr double kLeastInnerHarm = 1e-2;

// One fault's taints on a list of values.
struct Strand {
  Ledger::TrailId trail = Ledger::kStartOfTrail;
  std::vector<Mask> spoiled;
  std::vector<Mask> infinite;
  std::vector<Tensor> shadows;
  bool misshapen = false;

  // Whether the fault decides the shapes of a node's results, if these are its operands.
  bool Misshapes(const OpInfo& info) const {
    for (size_t i = 0; i < spoiled.size(); ++i) {
      if (info.shape_operands.Contains(i) && (spoiled[i] || infinite[i] || shadows[i])) return true;
    }
    return misshapen;
  }
};

std::map<Ledger::FaultId, Strand> StrandsOf(const std::vector<Traced>& values) {
  std::map<Ledger::FaultId, Strand> strands;
  const size_t count = values.size();
  for (size_t i = 0; i < count; ++i) {
    for (const Taint& taint : values[i].taints) {
      Strand& strand = strands[taint.fault];
      if (strand.spoiled.empty()) {
        strand = {taint.trail, std::vector<Mask>(count), std::vector<Mask>(count),
                  std::vector<Tensor>(count)};
      }
      strand.spoiled[i] = taint.spoiled;
      strand.infinite[i] = taint.infinite;
      strand.shadows[i] = taint.shadow;
      strand.misshapen |= taint.misshapen;
    }
  }
  return strands;
}

void AddTaint(Traced& traced, Taint taint) {
  if (!taint) return;
  const auto same = std::ranges::find(traced.taints, taint.fault, &Taint::fault);
  if (same == traced.taints.end()) return traced.taints.push_back(std::move(taint));
  same->spoiled = same->spoiled | taint.spoiled;
  same->infinite = same->infinite | taint.infinite;
  same->misshapen |= taint.misshapen;
  if (!same->shadow) same->shadow = taint.shadow;
}

std::vector<Tensor> ValuesOf(const std::vector<Traced>& data) {
  std::vector<Tensor> values;
  for (const Traced& traced : data) values.push_back(traced.value);
  return values;
}

double FirstTouched(const Tensor& value, const Taint& taint) {
  if (const Mask& marked = taint.spoiled ? taint.spoiled : taint.infinite)
    return value.FloatAt(marked.First());
  if (!taint.shadow) return value.size() > 0 ? value.FloatAt(0) : 0;
  const Mask moved = Mask::OfDifference(Convert(value, taint.shadow.element()), taint.shadow);
  return value.FloatAt(moved ? moved.First() : 0);
}

}  // namespace

struct Tracer::IntegerFaults final : FaultSink {
  void OutOfBounds(const IndexFault& fault) override { bad_indices.push_back(fault); }
  void DivisionByZero(int64_t result_element) override { bad_quotients.push_back(result_element); }

  std::vector<IndexFault> bad_indices;
  std::vector<int64_t> bad_quotients;
};

Mask Traced::Spoiled() const {
  Mask all;
  for (const Taint& taint : taints) all = all | taint.spoiled;
  return all;
}

Traced Tracer::Admit(const Origin& origin, const Tensor& tensor) {
  const Mask nans = Mask::OfNan(tensor);
  if (!nans) return {tensor};
  const auto fault =
      ledger_.Open(origin, FindingKind::kNan, [&] { return ExplainStoredNan(origin, tensor, nans); });
  return {tensor, {{.fault = fault, .spoiled = nans}}};
}

Tracer::Data Tracer::RunOp(const Node& node, const Data& operands) {
  if (const auto* constant = node.As<Constant>()) {
    if (!weights_.contains(&node)) weights_[&node] = Admit(*node.origins.front(), constant->value);
    return {weights_[&node]};
  }
  Execution run{node, plan_, context_, ValuesOf(operands)};
  IntegerFaults faults;
  TakeFaultFlags();
  try {
    run.results = plan_.Run(node, run.operands, faults, context_);
  } catch (const Error& error) {
    Stop(node, operands, error);
  }
  run.fault_flags = TakeFaultFlags();
  Data results;
  for (const Tensor& result : run.results) results.push_back({result});
  Inherit(run, operands, results);
  OpenIntegerFaults(run, faults, operands, results);
  OpenFloatFaults(run, results);
  return results;
}

Tracer::Data Tracer::RunRegion(const Node& node, size_t region, Data arguments) {
  return Interpret(*this, node.region(region), std::move(arguments));
}

void Tracer::Stop(const Node& node, const Data& operands, const Error& error) {
  bool inherited = false;
  for (const auto& [fault, strand] : StrandsOf(operands)) {
    if (!strand.Misshapes(node.op().info())) continue;
    ledger_.Harm(fault, strand.trail, Format("it stops the run at {}: {}", Describe(node), error.message()));
    inherited = true;
  }
  if (inherited) throw RunStopped();
  if (error.kind() != ErrorKind::kShape) throw error.Within(Describe(node));
  ledger_.Open(*node.origins.front(), FindingKind::kShape,
               [&] { return ExplainBadShape(node, ValuesOf(operands), error); });
  throw RunStopped();
}

void Tracer::Inherit(const Execution& run, const Data& operands, Data& results) {
  const std::map<Ledger::FaultId, Strand> strands = StrandsOf(operands);
  std::map<Ledger::FaultId, std::vector<Mask>> spoiled;
  std::vector<Mask> spoiled_by_any(results.size());
  for (const auto& [fault, strand] : strands) {
    spoiled[fault] = Dependents(run, strand.spoiled);
    for (size_t i = 0; i < results.size(); ++i) spoiled_by_any[i] = spoiled_by_any[i] | spoiled[fault][i];
  }
  for (const auto& [fault, strand] : strands) {
    const std::vector<Mask> touched = Dependents(run, strand.infinite);
    const bool has_shadow =
        std::ranges::any_of(strand.shadows, [](const Tensor& shadow) { return !!shadow; });
    const std::vector<Tensor> shadows =
        has_shadow ? CastShadows(run, strand.shadows) : std::vector<Tensor>(results.size());
    const bool misshapen = strand.Misshapes(run.node.op().info());
    bool goes_on = false;
    for (size_t i = 0; i < results.size(); ++i) {
      const Tensor& value = results[i].value;
      Taint taint{.fault = fault, .spoiled = spoiled[fault][i], .shadow = shadows[i], .misshapen = misshapen};
      if (misshapen) taint.spoiled = Mask::All(value.shape());
      if (touched[i]) {
        const bool is_lost = run.node.IsOneOf<Cast, CastLike>() && IsInteger(value.element());
        taint.spoiled =
            taint.spoiled | ((is_lost ? touched[i] : touched[i] & Mask::OfNan(value)) - spoiled_by_any[i]);
        taint.infinite = touched[i] & Mask::OfInfinity(value);
      }
      if (!taint) continue;
      taint.trail = ledger_.Extend(strand.trail, run.node, FirstTouched(value, taint));
      AddTaint(results[i], std::move(taint));
      goes_on = true;
    }
    if (!goes_on && run.node.op().info().flow != Flow::kShapeOf) ledger_.NoteEnd(fault, run.node);
  }
}

Mask Tracer::Blame(const Traced& traced, const Mask& elements, const std::string& effect) {
  for (const Taint& taint : traced.taints) {
    if (taint.spoiled & elements) ledger_.Harm(taint.fault, taint.trail, effect);
  }
  return elements - traced.Spoiled();
}

void Tracer::OpenIntegerFaults(const Execution& run, const IntegerFaults& faults, const Data& operands,
                               Data& results) {
  const Origin& origin = *run.node.origins.front();
  if (!faults.bad_quotients.empty()) {
    const Mask own = Blame(results[0], Mask::Of(run.results[0].shape(), faults.bad_quotients),
                           Format("it becomes a zero divisor at {}", Describe(run.node)));
    if (!own) return;
    const auto fault =
        ledger_.Open(origin, FindingKind::kDivZero, [&] { return ExplainDivisionByZero(run, own); });
    AddTaint(results[0], {.fault = fault, .spoiled = own});
  }
  if (faults.bad_indices.empty()) return;
  const int operand = faults.bad_indices[0].operand;
  std::vector<int64_t> positions;
  for (const IndexFault& bad : faults.bad_indices) positions.push_back(bad.element);
  std::vector<Mask> own(operands.size());
  own[operand] = Blame(operands[operand], Mask::Of(run.operands[operand].shape(), positions),
                       Format("it becomes an index out of bounds at {}", Describe(run.node)));
  if (!own[operand]) return;
  const auto fault = ledger_.Open(origin, FindingKind::kOutOfBounds, [&] {
    const auto first = std::ranges::find(faults.bad_indices, own[operand].First(), &IndexFault::element);
    return ExplainBadIndex(run, *first, own[operand]);
  });
  const std::vector<Mask> spoiled = Dependents(run, own);
  for (size_t i = 0; i < results.size(); ++i) AddTaint(results[i], {.fault = fault, .spoiled = spoiled[i]});
}

void Tracer::OpenFloatFaults(const Execution& run, Data& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    Mask nans = Mask::OfNan(results[i].value);
    if (nans) nans = nans - results[i].Spoiled();
    if (!nans) continue;
    const auto explain = [&] { return ExplainNan(run, i, nans); };
    AddTaint(results[i],
             {.fault = ledger_.Open(*run.node.origins.front(), FindingKind::kNan, explain), .spoiled = nans});
  }
  if ((run.fault_flags & (FE_OVERFLOW | FE_DIVBYZERO)) != 0) OpenInfinities(run, results);
}

void Tracer::OpenInfinities(const Execution& run, Data& results) {
  std::vector<Mask> infinite_operands;
  for (const Tensor& operand : run.operands) infinite_operands.push_back(Mask::OfInfinity(operand));
  const std::vector<Mask> flowing = Dependents(run, infinite_operands);
  std::vector<Tensor> shadows;
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& value = results[i].value;
    const Mask born = Mask::OfInfinity(value) - flowing[i] - results[i].Spoiled();
    const bool may_be_inner = run.node.op().info().flow == Flow::kMix && results[i].taints.empty();
    if (!born && !may_be_inner) continue;
    if (shadows.empty()) shadows = CastShadows(run, {});
    if (!born && DistanceFromShadow(value, shadows[i]) < kLeastInnerHarm) continue;
    const auto fault = ledger_.Open(*run.node.origins.front(), FindingKind::kInf, [&] {
      return born ? ExplainInfinity(run, i, born, shadows[i]) : ExplainInnerOverflow(run);
    });
    AddTaint(results[i], {.fault = fault, .infinite = born, .shadow = shadows[i]});
  }
}

Traced Tracer::Stack(const Node& loop, size_t result, const Data& rows) {
  const std::vector<Tensor> values = ValuesOf(rows);
  Traced stack;
  try {
    stack.value = StackRows(loop, result, values);
  } catch (const Error& error) {
    Stop(loop, {}, error);
  }
  const auto stack_masks = [&](const std::vector<Mask>& masks) {
    std::vector<Tensor> flags;
    for (const Mask& mask : masks) flags.push_back(mask.Flags(values[0].shape()));
    return Mask::OfNonZero(StackRows(loop, result, flags));
  };
  for (auto& [fault, strand] : StrandsOf(rows)) {
    Taint taint{fault, strand.trail, stack_masks(strand.spoiled), stack_masks(strand.infinite)};
    const auto some = std::ranges::find_if(strand.shadows, [](const Tensor& shadow) { return !!shadow; });
    if (some != strand.shadows.end()) {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (!strand.shadows[i]) strand.shadows[i] = Convert(values[i], some->element());
      }
      taint.shadow = StackRows(loop, result, strand.shadows);
    }
    AddTaint(stack, std::move(taint));
  }
  return stack;
}

void Tracer::Steered(const Data& conditions, Data& results) {
  for (const auto& [fault, strand] : StrandsOf(conditions)) {
    for (Traced& result : results) {
      AddTaint(result, {.fault = fault, .trail = strand.trail, .spoiled = Mask::All(result.value.shape())});
    }
  }
}

}  // namespace tensorsan
