#include "ops/reduction.h"

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

// A reduction's result and its cotangent, with the reduced axes kept so that they broadcast.
template <typename Reduction>
struct Kept {
  explicit Kept(Backward& backward) : b(backward), x(b.x()), y(Restore(b.y())), dy(Restore(b.dy())) {}

  Term Restore(Term reduced) const {
    if (b.op<Reduction>().keepdims) return reduced;
    if (b.x(1) && !b.x(1).type().KnownValue()) return Reshaped(reduced, Sizes(Sum(b.x())));
    const Integers axes = b.Known(1, "the axes");
    return axes.empty() ? reduced : Unsqueezed(reduced, b.x().type().shape ? Axes() : axes);
  }
  Integers Axes() const {
    return b.op<Reduction>().Resolve(b.x().rank(), Tensor::Vector(b.Known(1, "the axes")));
  }
  template <typename Other = ReduceSum>
  Term Sum(Term terms) const {
    const Other op{{.noop_with_empty_axes = b.op<Reduction>().noop_with_empty_axes}};
    return b.x(1) ? b(op, {terms, b.x(1)}) : b(op, {terms});
  }

  Backward& b;
  Term x;
  Term y;
  Term dy;
};

void SumRule(Backward& b) { b.Give(0, ExpandedAs(Kept<ReduceSum>(b).dy, b.x())); }

void MeanRule(Backward& b) {
  const Kept<ReduceMean> r(b);
  const bool has_axes = r.x.type().shape && (!b.x(1) || b.x(1).type().KnownValue());
  const Term count =
      has_axes ? ProductOfSizes(r.x, r.Axes()) : Apply("Size", r.x) / Apply("Max", Apply("Size", r.y), 1);
  b.Give(0, ExpandedAs(Shared(r.dy, count), r.x));
}

// Elements that tie share the gradient.
template <typename Reduction>
void ReducedExtremeRule(Backward& b) {
  const Kept<Reduction> r(b);
  const Term wins = Apply("Equal", r.x, r.y);
  b.Give(0, Keep(wins, r.dy / Apply("Max", r.Sum(CastAs(wins, r.x)), 1)));
}

// The product of the other elements, without dividing by a zero.
void ProdRule(Backward& b) {
  const Kept<ReduceProd> r(b);
  const Term is_zero = Apply("Equal", r.x, 0);
  const Term zero_count = CastAs(is_zero, r.x);
  const Term factors = r.x + zero_count;
  const Term others_are_not_zero = Apply("Equal", r.Sum(zero_count), zero_count);
  b.Give(0, r.dy * Keep(others_are_not_zero, r.Sum<ReduceProd>(factors) / factors));
}

// A norm is taken to be flat at zero.
void L2Rule(Backward& b) {
  const Kept<ReduceL2> r(b);
  b.Give(0, r.dy * (r.x / Select(Apply("Equal", r.y, 0), Number(1, r.y), r.y)));
}

void LogSumRule(Backward& b) {
  const Kept<ReduceLogSum> r(b);
  b.Give(0, ExpandedAs(r.dy / r.Sum(r.x), r.x));
}

void LogSumExpRule(Backward& b) {
  const Kept<ReduceLogSumExp> r(b);
  b.Give(0, r.dy * Apply("Exp", r.x - r.y));
}

Term SumOfLater(Backward& b, const ScanAttributes& scan, Term x) {
  return b(CumSum{{.exclusive = scan.exclusive, .reverse = !scan.reverse}}, {x, b.x(1)});
}

// Before a lane's first zero, dividing is safe. That zero is replaced by one, and later elements have no
// effect.
void CumProdRule(Backward& b) {
  const CumProd& op = b.op<CumProd>();
  const Term is_zero = Apply("Equal", b.x(), 0);
  const Term zeros = CastAs(is_zero, b.x());
  const Term earlier_zeros = b(CumSum{{.exclusive = true, .reverse = op.reverse}}, {zeros, b.x(1)});
  const Term first_zero = Keep(Apply("Equal", earlier_zeros, 0), zeros);
  const Term at_zero = first_zero * SumOfLater(b, op, b.dy() * b(op, {b.x() + first_zero, b.x(1)}));
  b.Give(0, Select(is_zero, at_zero, SumOfLater(b, op, b.dy() * b.y()) / (b.x() + zeros)));
}

}  // namespace

void AddReductionRules(RuleTable& rules) {
  rules.Add("ReduceSum", SumRule);
  rules.Add("ReduceMean", MeanRule);
  rules.Add("ReduceMax", ReducedExtremeRule<ReduceMax>);
  rules.Add("ReduceMin", ReducedExtremeRule<ReduceMin>);
  rules.Add("ReduceProd", ProdRule);
  rules.Add("ReduceL1", [](Backward& b) { b.Give(0, Kept<ReduceL1>(b).dy * Apply("Sign", b.x())); });
  rules.Add("ReduceL2", L2Rule);
  rules.Add("ReduceSumSquare", [](Backward& b) { b.Give(0, Kept<ReduceSumSquare>(b).dy * 2 * b.x()); });
  rules.Add("ReduceLogSum", LogSumRule);
  rules.Add("ReduceLogSumExp", LogSumExpRule);
  rules.Add("CumSum", [](Backward& b) { b.Give(0, SumOfLater(b, b.op<CumSum>(), b.dy())); });
  rules.Add("CumProd", CumProdRule);
}

}  // namespace tensorsan
