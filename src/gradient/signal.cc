#include "gradient/region.h"
#include "gradient/rule_table.h"
#include "ops/registry.h"

namespace tensorsan {
namespace {

// Crops an axis, or pads its end with zeros.
Term Fitted(Term x, int64_t axis, Term size) {
  const Term zero = x.speller->List({0});
  return Sliced(Padded(x, axis, zero, Apply("Max", size - SizeAlong(x, axis), 0)), axis, zero, size);
}

// The transpose of a transform is its inverse, but for a factor.
void DftRule(Backward& b) {
  const bool inverse = b.AttributeOr<int64_t>("inverse", 0) != 0;
  const bool onesided = b.AttributeOr<int64_t>("onesided", 0) != 0;
  const Term x = b.x();
  const int64_t axis = x.Axis(b.x(2) ? b.Known(2, "the axis").at(0) : -2);
  const Term length = inverse || !onesided ? SizeAlong(b.y(), axis)
                      : b.x(1)             ? Reshaped(CastTo(b.x(1), ElementType::kI64), b.List({1}))
                                           : SizeAlong(x, axis);
  const Op opposite = MakeOp("DFT", {{"inverse", int64_t{inverse ? 0 : 1}}});
  Term gradient = b(opposite, {Fitted(b.dy(), axis, length), nullptr, b.Index(axis)});
  gradient = inverse ? Shared(gradient, length) : gradient * CastAs(length, x);
  if (inverse && onesided) {
    // A bin stands for its mirror image too, unless it is its own.
    const Term twice = Iota(length) * 2;
    const Term is_paired = Apply("And", Apply("Greater", twice, 0), Apply("Less", twice, length));
    const Term copies = Drop(Apply("Greater", twice, length), CastAs(is_paired, x) + 1);
    gradient = gradient * Unsqueezed(copies, AxesFrom(1, x.rank() - axis));
  }
  b.Give(0, ReshapedAs(Sliced(Fitted(gradient, axis, SizeAlong(x, axis)), -1, b.List({0}), SizeAlong(x, -1)),
                       x));
}

void StftRule(Backward& b) {
  GiveThrough(b, [&](const Terms& in) -> Terms {
    Speller& s = *in[0].speller;
    const auto integer = [](Term x) { return AsScalar(CastTo(x, ElementType::kI64)); };
    const Term signal = in[0].rank() == 2 ? Unsqueezed(in[0], {2}) : in[0];
    const Term length = integer(in[3] ? in[3] : in[2] ? Sizes(in[2]) : SizeAlong(signal, 1));
    const Term starts = Iota((SizeAlong(signal, 1) - length) / integer(in[1]) + 1) * integer(in[1]);
    Term frames = Pick(signal, Unsqueezed(starts, {1}) + Iota(length), 1);
    if (in[2]) frames = frames * Unsqueezed(in[2], {1});
    return {s(MakeOp("DFT", {{"onesided", b.AttributeOr<int64_t>("onesided", 1)}}),
              {frames, nullptr, s.Index(2)})};
  });
}

}  // namespace

void AddSignalRules(RuleTable& rules) {
  rules.AddFlat({"MelWeightMatrix"});
  rules.Add("DFT", DftRule);
  rules.Add("STFT", StftRule);
}

}  // namespace tensorsan
