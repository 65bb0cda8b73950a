#include "ops/resize.h"

#include "gradient/rule_table.h"
#include "ops/rules.h"

namespace tensorsan {
namespace {

bool IsGiven(Term x) { return x && Product(x.dims()) != 0; }

// Resizes the rows of a matrix as the node resizes `axis`, which is entry `entry` of its `count` axes.
Term ResizeRows(Backward& b, Term matrix, int64_t axis, int64_t entry, int64_t count) {
  Resize resize = b.op<Resize>();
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
      const Term positions = Unsqueezed(CastTo(Iota(size), ElementType::kI32), {0});
      gradient = AddAt(gradient, Squeezed(ResizeRows(b, positions, axis, entry, count), {0}), axis, size);
    } else {
      const Term weights = SwapLast(ResizeRows(b, Eye(size, x), axis, entry, count));
      gradient = MoveAxis(Apply("MatMul", MoveAxis(gradient, axis, -1), weights), -1, axis);
    }
  }
  b.Give(0, ReshapedAs(gradient, x));
}

}  // namespace

void AddResizeRules(RuleTable& rules) { rules.Add("Resize", ResizeRule); }

}  // namespace tensorsan
