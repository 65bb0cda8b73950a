#include "ops/pooling.h"

#include <algorithm>

#include "gradient/rule_table.h"
#include "gradient/window.h"

namespace tensorsan {
namespace {

// The first of equal elements takes the gradient.
void MaxPoolRule(Backward& b) {
  MaxPool pool = b.op<MaxPool>();
  if (pool.channels_last) FailWithoutRule("a window over channels-last images");
  pool.CheckRank(pool.kernel_shape.size());
  pool.storage_order = false;
  const Term all = b.List({-1});
  const Term places = Reshaped(b.Of(b.MakeNode(pool, {b.x()}, 2)->result(1)), all);
  Term dy = Reshaped(b.dy(), all);
  bool may_miss = false;  // A window that holds only padding has the place -1.
  for (size_t axis = 0; axis < pool.kernel_shape.size(); ++axis) {
    const SpatialAxis stated = pool.Stated(axis);
    may_miss |=
        stated.dilation > 1 || std::max(stated.pad_before, stated.pad_after) >= pool.kernel_shape[axis];
  }
  if (may_miss) dy = Drop(Apply("Less", places, 0), dy);
  b.Give(0, ReshapedAs(AddAt(dy, places, 0, ProductOfSizes(b.x(), AxesFrom(0, b.x().rank()))), b.x()));
}

Term Ones(Term channels, const Sliding& sliding) {
  Speller& s = *channels.speller;
  return Fill(Join({channels, s.List({1}), s.List(sliding.kernel)}), 1, sliding.large);
}

// Adds each element to every pixel of its window.
Term SpreadEvenly(const Sliding& sliding, Term image) {
  Speller& s = *image.speller;
  if (const Dim& channels = image.dim(1); channels.is_constant() && channels != 0) {
    const Term spread = sliding.Spread(image, Ones(SizeAlong(image, 1), sliding), channels.constant());
    return ReshapedAs(spread, sliding.large);
  }
  const Term planes =
      Reshaped(image, Join({ProductOfSizes(image, {0, 1}), s.List({1}), Sizes(image, 2, image.rank())}));
  return ReshapedAs(sliding.Spread(planes, Ones(s.List({1}), sliding), 1), sliding.large);
}

// What each window's sum is divided by.
Term Divisors(Backward& b, const AveragePool& pool, const Sliding& sliding) {
  const bool is_padded =
      pool.pads_to_same() || std::ranges::any_of(pool.pads, [](int64_t pad) { return pad > 0; });
  const bool overhangs = pool.ceil_mode && pool.auto_pad == AutoPad::kNotSet;
  if (!overhangs && (pool.count_include_pad || !is_padded))
    return Number(static_cast<double>(ElementCount(sliding.kernel)), b.x());
  Term divisors = Number(1, b.x());
  for (int64_t axis = 0; axis < sliding.rank(); ++axis) {
    const SpatialAxis stated = pool.Stated(axis);
    const Term starts =
        Iota(SizeAlong(b.y(), axis + 2)) * static_cast<double>(stated.stride) - sliding.before[axis];
    const Term taps =
        Unsqueezed(starts, {1}) + Iota(b.List({sliding.kernel[axis]})) * static_cast<double>(stated.dilation);
    const Term size = SizeAlong(b.x(), axis + 2);
    const Term counts = pool.count_include_pad
                            ? Apply("Less", taps, size + static_cast<double>(stated.pad_after))
                            : Apply("And", Apply("Greater", taps, -1), Apply("Less", taps, size));
    divisors = Unsqueezed(divisors, {-1}) * SumOver(CastAs(counts, b.x()), {1}, false);
  }
  return Apply("Max", divisors, 1);
}

void AveragePoolRule(Backward& b) {
  const AveragePool& pool = b.op<AveragePool>();
  const Sliding sliding(pool, pool.kernel_shape, b.x(), b.y());
  b.Give(0, SpreadEvenly(sliding, b.dy() / Divisors(b, pool, sliding)));
}

// The slope of a p-norm y is sign(x) |x|^(p-1) / y^(p-1), and is taken to be zero where y is.
Term OverNormPower(Backward& b, int64_t p) {
  const Term norm = Select(Apply("Equal", b.y(), 0), Number(1, b.y()), b.y());
  return b.dy() / Apply("Pow", norm, static_cast<double>(p - 1));
}

Term SignedPower(Term x, int64_t p) {
  return p == 2 ? x : Apply("Sign", x) * Apply("Pow", Apply("Abs", x), static_cast<double>(p - 1));
}

void LpPoolRule(Backward& b) {
  const LpPool& pool = b.op<LpPool>();
  const Sliding sliding(pool, pool.kernel_shape, b.x(), b.y());
  b.Give(0, SpreadEvenly(sliding, OverNormPower(b, pool.p)) * SignedPower(b.x(), pool.p));
}

void GlobalAverageRule(Backward& b) {
  b.Give(0, ExpandedAs(Shared(b.dy(), ProductOfSizes(b.x(), AxesFrom(2, b.x().rank()))), b.x()));
}

void GlobalMaxRule(Backward& b) {
  const Term wins = Apply("Equal", b.x(), b.y());
  b.Give(0, Keep(wins, b.dy() / Apply("Max", SumOver(CastAs(wins, b.x()), AxesFrom(2, b.x().rank())), 1)));
}

void GlobalLpRule(Backward& b) {
  const int64_t p = b.op<GlobalLpPool>().p;
  b.Give(0, OverNormPower(b, p) * SignedPower(b.x(), p));
}

}  // namespace

void AddPoolingRules(RuleTable& rules) {
  rules.Add("MaxPool", MaxPoolRule);
  rules.Add("AveragePool", AveragePoolRule);
  rules.Add("LpPool", LpPoolRule);
  rules.Add("GlobalAveragePool", GlobalAverageRule);
  rules.Add("GlobalMaxPool", GlobalMaxRule);
  rules.Add("GlobalLpPool", GlobalLpRule);
}

}  // namespace tensorsan
