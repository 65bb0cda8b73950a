#include "kernels/scatter.h"

#include <bit>
#include <cstring>

#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

class ScatterAdd final : public Kernel {
 public:
  explicit ScatterAdd(const ScatterShape& shape) : shape_(shape) {}

  std::string_view name() const override { return "scatter-add"; }

  void Run(const Call& call) const override {
    const int64_t rows = shape_.rows;
    const int64_t inner = shape_.inner;
    const int64_t lines = shape_.outer * shape_.count;
    const std::span indices(static_cast<const int64_t*>(call.inputs[1]), lines * inner);
    for (const int64_t index : indices) {
      if (index < -rows || index >= rows) Fail(ErrorKind::kFault, "index {} is outside {} rows", index, rows);
    }
    CopyData(call);
    const float* updates = FloatInput(call, 2);
    const auto cycles = static_cast<double>(2 * shape_.count * inner);
    ForRanges(call.workers, shape_.outer, cycles, [&](Range range, std::byte*) {
      for (int64_t block = range.begin; block < range.end; ++block) {
        float* result = FloatOutput(call) + block * rows * inner;
        for (int64_t line = block * shape_.count; line < (block + 1) * shape_.count; ++line) {
          for (int64_t i = 0; i < inner; ++i) {
            const int64_t index = indices[line * inner + i];
            result[(index < 0 ? index + rows : index) * inner + i] += updates[line * inner + i];
          }
        }
      }
    });
  }

 private:
  void CopyData(const Call& call) const {
    const float* data = FloatInput(call, 0);
    ForRanges(call.workers, shape_.outer * shape_.rows * shape_.inner, 0.5, [&](Range range, std::byte*) {
      float* result = FloatOutput(call) + range.begin;
      if (!shape_.data_is_one_value) {
        std::copy_n(data + range.begin, range.size(), result);
      } else if (std::bit_cast<uint32_t>(*data) == 0) {
        std::memset(result, 0, range.size() * sizeof(float));
      } else {
        std::fill_n(result, range.size(), *data);
      }
    });
  }

  ScatterShape shape_;
};

}  // namespace

KernelPtr MakeScatterAdd(const ScatterShape& shape) { return std::make_unique<ScatterAdd>(shape); }

}  // namespace tensorsan::kernels
