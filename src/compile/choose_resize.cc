#include <algorithm>
#include <utility>

#include "compile/kernel_choice.h"
#include "kernels/resize.h"
#include "ops/resize.h"

namespace tensorsan {
namespace {

// Nothing if some position has no source.
std::optional<kernels::AxisFilter> FilterOf(const Resize& op, const Part& part, int64_t axis) {
  kernels::AxisFilter filter{.input = part.ShapeOf(0)[axis], .taps = {}, .starts = {0}};
  bool complete = true;
  op.VisitFilters(part.OperandTypes(), axis, [&](std::span<const Resize::Contribution> sources) {
    complete = complete && !sources.empty();
    for (const auto& [position, weight] : sources)
      filter.taps.push_back({position, static_cast<float>(weight)});
    filter.starts.push_back(std::ssize(filter.taps));
  });
  return complete ? std::optional(std::move(filter)) : std::nullopt;
}

}  // namespace

std::optional<KernelChoice> ChooseResize(const Part& part, kernels::Isa isa) {
  const auto* op = part.node->As<Resize>();
  if (op == nullptr || part.results[0].element != ElementType::kF32) return std::nullopt;
  if (op->coordinate_transformation_mode == Resize::Coordinates::kTfCropAndResize) return std::nullopt;
  const std::vector<int64_t> axes = op->ChangedAxes(part.OperandTypes());
  if (axes.empty() || axes.back() > axes.front() + 1) return std::nullopt;
  const Shape data = part.ShapeOf(0);
  std::optional height = axes.size() == 2 ? FilterOf(*op, part, axes.front()) : kernels::AxisFilter{};
  std::optional width = FilterOf(*op, part, axes.back());
  if (!height || !width) return std::nullopt;
  kernels::KernelPtr kernel =
      MakeResize(isa, {ElementCount(std::span(data).first(axes.front())), std::move(*height),
                       std::move(*width), ElementCount(std::span(data).subspan(axes.back() + 1))});
  if (kernel == nullptr) return std::nullopt;
  return KernelChoice{std::move(kernel), FirstOperands(1)};
}

}  // namespace tensorsan
