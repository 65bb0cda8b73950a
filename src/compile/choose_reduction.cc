#include <algorithm>

#include "compile/kernel_choice.h"
#include "compile/windows.h"
#include "kernels/pool.h"
#include "kernels/reduce.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/reduction.h"

namespace tensorsan {
namespace {

using kernels::Isa;

// The axes from `first` up to `end` count as one.
kernels::AxisShape Around(const Shape& shape, int64_t first, int64_t end) {
  const std::span sizes(shape);
  return {ElementCount(sizes.first(first)), ElementCount(sizes.subspan(first, end - first)),
          ElementCount(sizes.subspan(end))};
}

std::optional<KernelChoice> ChooseReduce(const ReduceAttributes& op, kernels::Reduction reduction,
                                         const Part& part, Isa isa) {
  const Shape shape = part.ShapeOf(0);
  const std::vector<int64_t> axes = op.Resolve(std::ssize(shape), part.Known(1));
  if (axes.empty()) return std::nullopt;
  for (int64_t axis = axes.front(); axis < axes.back(); ++axis) {
    if (shape[axis] != 1 && !std::ranges::binary_search(axes, axis)) return std::nullopt;
  }
  const kernels::AxisShape split = Around(shape, axes.front(), axes.back() + 1);
  const bool is_image = split.inner > 1 && split.extent >= 512;
  return KernelChoice{(is_image ? kernels::MakeGlobalPool : kernels::MakeReduce)(isa, split, reduction),
                      FirstOperands(1)};
}

KernelChoice ChooseSoftmax(const SoftmaxAttributes& op, bool logarithm, const Part& part, Isa isa) {
  const AxisSplit split = SplitAround(part.ShapeOf(0), op.axis);
  return {kernels::MakeSoftmax(isa, {split.outer, split.extent, split.inner}, logarithm), FirstOperands(1)};
}

std::optional<KernelChoice> ChooseNorm(const LayerAttributes& op, bool subtract_mean, const Part& part,
                                       Isa isa) {
  const Shape shape = part.ShapeOf(0);
  const int64_t axis = NormalizeAxis(op.axis, std::ssize(shape));
  const kernels::AxisShape split = Around(shape, axis, std::ssize(shape));
  const size_t operands = part.Has(2) ? 3 : 2;
  for (size_t i = 1; i < operands; ++i) {
    const Shape weights = part.ShapeOf(i);
    const int64_t leading = std::max<int64_t>(std::ssize(weights) - (std::ssize(shape) - axis), 0);
    const kernels::AxisShape own = Around(weights, leading, std::ssize(weights));
    const bool is_float = part.operands[i].type.element == ElementType::kF32;
    if (!is_float || own.outer != 1 || own.extent != split.extent) return std::nullopt;
  }
  return KernelChoice{
      kernels::MakeLayerNorm(isa, {split.outer, split.extent, op.epsilon, subtract_mean, part.Has(2)}),
      FirstOperands(operands)};
}

// The kernel has no answer for a window that misses the input altogether.
bool EveryWindowMeetsInput(const SpatialAxis& axis) {
  const int64_t reach = (axis.kernel - 1) * axis.dilation;
  return axis.dilation <= axis.input && axis.pad_before <= reach &&
         (axis.output - 1) * axis.stride - axis.pad_before < axis.input;
}

std::optional<KernelChoice> ChoosePool(const PoolAttributes& op, const AveragePool* average, const Part& part,
                                       Isa isa) {
  const Shape data = part.ShapeOf(0);
  const SpatialAxes axes = op.Resolve(data);
  const std::optional<kernels::Window> window = KernelWindow(op, data[0], axes);
  if (!window || !std::ranges::all_of(axes, EveryWindowMeetsInput)) return std::nullopt;
  const kernels::PoolShape shape{*window, data.back(), average != nullptr && average->count_include_pad,
                                 axes.size() == 2 ? axes[0].pad_after : 0, axes.back().pad_after};
  return KernelChoice{average != nullptr ? MakeAveragePool(isa, shape) : MakeMaxPool(isa, shape),
                      FirstOperands(1)};
}

}  // namespace

std::optional<KernelChoice> ChooseReduction(const Part& part, Isa isa) {
  using enum kernels::Reduction;
  const Node& node = *part.node;
  if (const auto* op = node.As<ReduceSum>()) return ChooseReduce(*op, kSum, part, isa);
  if (const auto* op = node.As<ReduceMean>()) return ChooseReduce(*op, kMean, part, isa);
  if (const auto* op = node.As<ReduceMax>()) return ChooseReduce(*op, kMax, part, isa);
  if (const auto* op = node.As<ReduceMin>()) return ChooseReduce(*op, kMin, part, isa);
  if (const auto* op = node.As<Softmax>()) return ChooseSoftmax(*op, false, part, isa);
  if (const auto* op = node.As<LogSoftmax>()) return ChooseSoftmax(*op, true, part, isa);
  if (const auto* op = node.As<LayerNormalization>()) return ChooseNorm(*op, true, part, isa);
  if (const auto* op = node.As<RMSNormalization>()) return ChooseNorm(*op, false, part, isa);
  if (const auto* op = node.As<MaxPool>()) return ChoosePool(*op, nullptr, part, isa);
  if (const auto* op = node.As<AveragePool>()) return ChoosePool(*op, op, part, isa);
  return std::nullopt;
}

}  // namespace tensorsan
