#include "ops/slicing.h"

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

bool IsOmittedOrKnown(Term x) { return !x || x.type().KnownValue(); }

void SliceRule(Backward& b) {
  const Term x = b.x();
  const bool is_plain = x.type().shape && b.dy().type().shape && b.x(1).type().StaticShape() &&
                        IsOmittedOrKnown(b.x(3)) && IsOmittedOrKnown(b.x(4));
  if (!is_plain) return GiveByPositions(b);
  const Integers axes = b.x(3) ? b.Known(3, "the axes") : AxesFrom(0, b.x(1).dim(0).constant());
  const Integers steps = b.x(4) ? b.Known(4, "the steps") : Integers(axes.size(), 1);
  Require(steps.size() == axes.size(), "its axes and steps differ in number");
  Term gradient = b.dy();
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const auto bound = [&](size_t operand) {
      return CastTo(Sliced(b.x(operand), 0, i, i + 1), ElementType::kI64);
    };
    const int64_t axis = x.Axis(axes[i]);
    const Term extent = SizeAlong(x, axis);
    if (steps[i] != 1) {
      gradient = AddAt(gradient, Sliced(Iota(extent), 0, bound(1), bound(2), steps[i]), axis, extent);
    } else if (x.dim(axis) != gradient.dim(axis)) {
      const Term before = Sizes(Sliced(Iota(extent), 0, b.List({0}), bound(1)));
      gradient = Padded(gradient, axis, before, extent - before - SizeAlong(gradient, axis));
    }
  }
  b.Give(0, gradient);
}

void PadRule(Backward& b) {
  if (b.op<Pad>().mode != Pad::Mode::kConstant || b.Wants(2)) return GiveByPositions(b, 2);
  Values operands{b.dy(), -b.x(1)};
  if (b.x(3)) operands.insert(operands.end(), {nullptr, b.x(3)});
  b.Give(0, b(Pad{}, operands));
}

}  // namespace

void AddSlicingRules(RuleTable& rules) {
  rules.Add("Slice", SliceRule);
  rules.Add("Pad", PadRule);
}

}  // namespace tensorsan
