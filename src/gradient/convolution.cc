#include "ops/convolution.h"

#include "gradient/rule_table.h"
#include "gradient/window.h"

namespace tensorsan {
namespace {

Integers KernelOf(Term weights) {
  Integers kernel;
  for (int64_t axis = 2; axis < weights.rank(); ++axis) {
    if (!weights.dim(axis).is_constant()) FailWithoutRule("a kernel whose size is not known before a run");
    kernel.push_back(weights.dim(axis).constant());
  }
  return kernel;
}

// A convolution has a rank even where its data, which a branch may have made, has none.
Term RankedData(Backward& b) {
  return b.x().type().shape ? b.x() : Reshaped(b.x(), Reshaped(Sizes(b.x()), b.List({b.x(1).rank()})));
}

void GiveBias(Backward& b) {
  if (b.Wants(2)) b.Give(2, SumOver(MoveAxis(b.dy(), 1, -1), AxesFrom(0, b.dy().rank() - 1), false));
}

void ConvRule(Backward& b) {
  const Conv& conv = b.op<Conv>();
  const Term x = RankedData(b);
  const Sliding sliding(conv, KernelOf(b.x(1)), x, b.y());
  if (b.Wants(0)) b.Give(0, ReshapedAs(sliding.Spread(b.dy(), b.x(1), conv.group), x));
  if (b.Wants(1)) b.Give(1, sliding.Correlate(x, b.dy(), conv.group));
  GiveBias(b);
}

void ConvTransposeRule(Backward& b) {
  const ConvTranspose& conv = b.op<ConvTranspose>();
  Sliding sliding(conv, KernelOf(b.x(1)), b.y(), b.x());
  for (int64_t axis = 0; axis < sliding.rank() && (conv.pads_to_same() || !conv.output_shape.empty());
       ++axis) {
    const auto extra = static_cast<double>(conv.output_padding.empty() ? 0 : conv.output_padding.at(axis));
    const Term total = Apply("Max", sliding.Reach(axis) + extra - SizeAlong(b.y(), axis + 2), 0);
    sliding.before[axis] = conv.auto_pad == AutoPad::kSameUpper ? total / 2 : (total + 1) / 2;
  }
  if (b.Wants(0)) b.Give(0, ReshapedAs(sliding.Convolve(b.dy(), b.x(1), conv.group), b.x()));
  if (b.Wants(1)) b.Give(1, sliding.Correlate(b.dy(), b.x(), conv.group));
  GiveBias(b);
}

}  // namespace

void AddConvolutionRules(RuleTable& rules) {
  rules.Add("Conv", ConvRule);
  rules.Add("ConvTranspose", ConvTransposeRule);
}

}  // namespace tensorsan
