#include "ops/resize.h"

#include "gradient/rule_table.h"
#include "ops/rules.h"

namespace tensorsan {
namespace {

constexpr int64_t kLongestByMatrix = 1024;  // The matrix grows with the square of the axis.

bool IsGiven(Term x) { return x && Product(x.dims()) != 0; }

// Resizes the rows of a matrix as the node resizes `axis`, which is entry `entry` of its `count` axes.
Term ResizeRows(Backward& b, Resize resize, Term matrix, int64_t axis, int64_t entry, int64_t count) {
  resize.axes.clear();
  resize.extrapolation_value = 0;
  const auto after = [&](double first, size_t operand, int64_t position) {
    return Join({Fill(b.List({1}), first, b.x(operand)), Sliced(b.x(operand), 0, position, position + 1)});
  };
  Values operands{matrix, nullptr, nullptr};
  if (resize.coordinate_transformation_mode == Resize::Coordinates::kTfCropAndResize && IsGiven(b.x(1)))
    operands[1] = Join({after(0, 1, entry), after(1, 1, count + entry)});
  if (IsGiven(b.x(3))) {
    operands.push_back(Join({SizeAlong(matrix, 0), SizeAlong(b.y(), axis)}));
  } else {
    operands[2] = after(1, 2, entry);
  }
  return b(resize, operands);
}

// The position that is nearest to each of the result's.
Term NearestPositions(Backward& b, int64_t axis, int64_t entry, int64_t count) {
  Resize nearest = b.op<Resize>();
  if (nearest.mode != Resize::Mode::kNearest) {
    const Resize::Coordinates coordinates = nearest.coordinate_transformation_mode;
    nearest = {};
    nearest.coordinate_transformation_mode = coordinates;
  }
  const Term positions = Unsqueezed(CastTo(Iota(SizeAlong(b.x(), axis)), ElementType::kI32), {0});
  return Squeezed(ResizeRows(b, nearest, positions, axis, entry, count), {0});
}

// The taps of a result lie within `reach` of its nearest position, so they differ modulo 2 * reach + 1.
// Resizing the comb of one remainder therefore gives one tap's weight for each result.
Term SpreadByTaps(Backward& b, Term gradient, int64_t axis, int64_t entry, int64_t count) {
  const Resize& op = b.op<Resize>();
  const double reach = op.mode == Resize::Mode::kCubic ? 2 : 1, period = 2 * reach + 1;
  const Term size = SizeAlong(b.x(), axis);
  const Term remainders = Unsqueezed(Iota(b.List({static_cast<int64_t>(period)})), {1});
  const Term combs = CastAs(Apply("Equal", Apply("Mod", Iota(size), period), remainders), b.x());
  Term weights = ResizeRows(b, op, combs, axis, entry, count);
  if (axis + 1 < gradient.rank()) weights = Unsqueezed(weights, AxesFrom(2, gradient.rank() - axis + 1));
  const Term first = CastTo(NearestPositions(b, axis, entry, count), ElementType::kI64) - reach;
  const Term taps = first + Apply("Mod", remainders - first, period);
  return AddAt(Unsqueezed(gradient, {axis}) * weights, Apply("Min", Apply("Max", taps, 0), size - 1), axis,
               size);
}

// A resize is separable. What it makes of the positions, or of the identity matrix, tells how it treats an
// axis.
void ResizeRule(Backward& b) {
  const Resize& op = b.op<Resize>();
  const bool crops = op.coordinate_transformation_mode == Resize::Coordinates::kTfCropAndResize;
  if (crops) b.Refuse({1}, "the region that Resize crops");
  if (IsGiven(b.x(3)) && op.keep_aspect_ratio_policy != Resize::AspectPolicy::kStretch)
    FailWithoutRule("a Resize that keeps the aspect ratio");
  const Term x = b.x();
  const Integers axes = op.axes.empty() ? AllAxes(x.rank()) : NormalizeAxes(op.axes, x.rank());
  const int64_t count = std::ssize(axes);
  Term gradient = b.dy();
  for (int64_t entry = 0; entry < count; ++entry) {
    const int64_t axis = axes[entry];
    const Tensor scales = IsGiven(b.x(2)) ? b.x(2).type().constant : Tensor();
    const bool stays = IsGiven(b.x(3)) ? x.dim(axis) == b.y().dim(axis)
                                       : scales.size() == count && scales.FloatAt(entry) == 1;
    if (stays && !crops) continue;
    const Term size = SizeAlong(x, axis);
    if (op.mode == Resize::Mode::kNearest && !crops) {
      gradient = AddAt(gradient, NearestPositions(b, axis, entry, count), axis, size);
    } else if (!op.antialias && !(x.dim(axis).is_constant() && x.dim(axis).constant() <= kLongestByMatrix)) {
      gradient = SpreadByTaps(b, gradient, axis, entry, count);
    } else {
      const Term weights = SwapLast(ResizeRows(b, op, Eye(size, x), axis, entry, count));
      gradient = MoveAxis(Apply("MatMul", MoveAxis(gradient, axis, -1), weights), -1, axis);
    }
  }
  b.Give(0, ReshapedAs(gradient, x));
}

}  // namespace

void AddResizeRules(RuleTable& rules) { rules.Add("Resize", ResizeRule); }

}  // namespace tensorsan
