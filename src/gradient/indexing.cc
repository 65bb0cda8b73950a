#include "ops/indexing.h"

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

void GatherRule(Backward& b) {
  if (!b.x().type().shape || !b.x(1).type().shape || !b.dy().type().shape) return GiveByPositions(b);
  const int64_t axis = b.x().Axis(b.op<Gather>().axis);
  b.Give(0, AddAt(b.dy(), b.x(1), axis, SizeAlong(b.x(), axis)));
}

void GatherElementsRule(Backward& b) {
  const ScatterElements scatter{b.op<GatherElements>().axis, ScatterReduction::kAdd};
  b.Give(0, b(scatter, {Fill(Sizes(b.x()), 0, b.dy()), b.x(1), b.dy()}));
}

Op ReaderOf(const ScatterElements& scatter) { return GatherElements{scatter.axis}; }
Op ReaderOf(const ScatterND& /*scatter*/) { return GatherND{}; }

template <typename Scatter>
void ScatterRule(Backward& b) {
  using enum ScatterReduction;
  const Scatter& op = b.op<Scatter>();
  const Term updates = b.x(2);
  const auto read = [&](Term data) { return ReshapedAs(b(ReaderOf(op), {data, b.x(1)}), updates); };
  const auto write = [&](ScatterReduction reduction, Term data, Term values) {
    Scatter scatter = op;
    scatter.reduction = reduction;
    return b(scatter, {data, b.x(1), values});
  };
  if (op.reduction == kNone) {
    b.Give(0, write(kNone, b.dy(), ZerosLike(updates)));
    if (!b.Wants(2)) return;
    // Of the updates to one element, the last stays.
    const Term turns = ReshapedAs(Iota(Reshaped(Apply("Size", updates), b.List({1}))), updates);
    const Term last = read(write(kMax, Fill(Sizes(b.x()), 0, turns), turns));
    b.Give(2, Keep(Apply("Equal", turns, last), read(b.dy())));
  } else if (op.reduction == kAdd) {
    b.Give(0, b.dy());
    b.Give(2, read(b.dy()));
  } else if (op.reduction == kMul) {
    // The product of the other factors, without dividing by a zero.
    const Term zeros = CastAs(Apply("Equal", updates, 0), updates);
    const Term others = read(write(kMul, b.x() * b.dy(), updates + zeros)) / (updates + zeros);
    b.Give(0, write(kMul, b.dy(), updates));
    b.Give(2, Keep(Apply("Equal", read(write(kAdd, ZerosLike(b.x()), zeros)), zeros), others));
  } else if (op.reduction == kMax || op.reduction == kMin) {
    const Term stays = Apply("Equal", b.x(), b.y());
    const Term wins = Apply("Equal", updates, read(b.y()));
    const Term share = b.dy() / Apply("Max", write(kAdd, CastAs(stays, b.x()), CastAs(wins, updates)), 1);
    b.Give(0, Keep(stays, share));
    b.Give(2, Keep(wins, read(share)));
  } else {
    FailWithoutRule("a scatter that takes the mean");
  }
}

void OneHotRule(Backward& b) {
  const Term is_on = Apply("Equal", b(b.node().op(), {b.x(), b.x(1), b.List({0, 1})}), 1);
  const auto total = [&](Term x) { return SumOver(Reshaped(x, b.List({-1})), {0}); };
  b.Give(2, ReshapedAs(Join({total(Drop(is_on, b.dy())), total(Keep(is_on, b.dy()))}), b.x(2)));
}

}  // namespace

void AddIndexingRules(RuleTable& rules) {
  rules.AddFlat({"NonZero"});
  rules.Add("Gather", GatherRule);
  rules.Add("GatherElements", GatherElementsRule);
  rules.Add("GatherND", [](Backward& b) { GiveByPositions(b); });
  rules.Add("Compress", [](Backward& b) { GiveByPositions(b); });
  rules.Add("ScatterElements", ScatterRule<ScatterElements>);
  rules.Add("ScatterND", ScatterRule<ScatterND>);
  rules.Add("OneHot", OneHotRule);
}

}  // namespace tensorsan
