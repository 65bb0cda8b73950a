#pragma once

#include <optional>

#include "kernels/window.h"
#include "ops/window.h"

namespace tensorsan {

// Nothing unless the data is channels-last, with one or two spatial axes.
inline std::optional<kernels::Window> KernelWindow(const WindowAttributes& op, int64_t batch,
                                                   const SpatialAxes& axes) {
  if (!op.channels_last || axes.empty() || axes.size() > 2) return std::nullopt;
  const auto convert = [](const SpatialAxis& axis) {
    return kernels::WindowAxis{axis.input,  axis.output,   axis.kernel,
                               axis.stride, axis.dilation, axis.pad_before};
  };
  return kernels::Window{batch, convert(axes.size() == 2 ? axes[0] : SpatialAxis()), convert(axes.back())};
}

}  // namespace tensorsan
