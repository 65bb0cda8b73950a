#include "kernels/arg_max_pool.h"

#include <bit>

#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

// An integer that orders as the float does. Comparing those takes no branch, and raises no flag on a NaN.
int64_t RankOf(float x) {
  constexpr int32_t kInfinity = 0x7f800000;
  const auto bits = std::bit_cast<int32_t>(x);
  const int32_t magnitude = bits & INT32_MAX;
  const int32_t sign = bits >> 31;
  return magnitude > kInfinity ? INT32_MAX : (magnitude ^ sign) - sign;
}

Range Covered(const WindowAxis& axis, int64_t output) {
  const int64_t start = output * axis.stride - axis.pad_before;
  return {std::max<int64_t>(start, 0), std::min(start + axis.kernel, axis.input)};
}

class ArgMaxPool final : public Kernel {
 public:
  explicit ArgMaxPool(const Window& window) : window_(window) {}

  std::string_view name() const override { return "arg-max-pool"; }

  void Run(const Call& call) const override {
    const auto cycles =
        static_cast<double>(3 * window_.width.output * window_.height.kernel * window_.width.kernel);
    ForRanges(call.workers, window_.batch * window_.height.output, cycles, [&](Range range, std::byte*) {
      for (int64_t line = range.begin; line < range.end; ++line) RunLine(call, line);
    });
  }

 private:
  void RunLine(const Call& call, int64_t line) const {
    const WindowAxis width = window_.width;
    const Range rows = Covered(window_.height, line % window_.height.output);
    const int64_t first = (line / window_.height.output * window_.height.input + rows.begin) * width.input;
    const float* data = FloatInput(call, 0) + first;
    float* maxima = FloatOutput(call) + line * width.output;
    int64_t* positions = static_cast<int64_t*>(call.outputs[1]) + line * width.output;
    for (int64_t output = 0; output < width.output; ++output) {
      const Range columns = Covered(width, output);
      int64_t best = INT64_MIN;  // The rank in the upper half, and the inverted position in the lower.
      for (int64_t row = 0; row < rows.size() * width.input; row += width.input) {
        for (int64_t at = row + columns.begin; at < row + columns.end; ++at)
          best = std::max(best, RankOf(data[at]) << 32 | (UINT32_MAX - at));
      }
      const int64_t at = UINT32_MAX - (best & UINT32_MAX);
      maxima[output] = data[at];
      positions[output] = first + at;
    }
  }

  Window window_;
};

}  // namespace

KernelPtr MakeArgMaxPool(const Window& window) {
  if (window.height.input * window.width.input > UINT32_MAX) return nullptr;
  return std::make_unique<ArgMaxPool>(window);
}

}  // namespace tensorsan::kernels
