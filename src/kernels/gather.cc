#include "kernels/gather.h"

#include <cstring>

#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

template <typename Index>
class Gather final : public Kernel {
 public:
  explicit Gather(const GatherShape& shape) : shape_(shape) {}

  std::string_view name() const override { return "gather"; }

  void Run(const Call& call) const override {
    const auto* table = static_cast<const std::byte*>(call.inputs[0]);
    const std::span indices(static_cast<const Index*>(call.inputs[1]), shape_.count);
    auto* result = static_cast<std::byte*>(call.outputs[0]);
    const int64_t rows = shape_.rows;
    const int64_t bytes = shape_.row_bytes;
    for (const int64_t index : indices) {
      if (index < -rows || index >= rows) Fail(ErrorKind::kFault, "index {} is outside {} rows", index, rows);
    }
    const double cycles = 10 + static_cast<double>(bytes) / 8;
    ForRanges(call.workers, shape_.outer * shape_.count, cycles, [&](Range range, std::byte*) {
      ForEachLine(range, shape_.count, [&](int64_t outer, Range part) {
        for (int64_t i = part.begin; i < part.end; ++i) {
          const int64_t row = indices[i] < 0 ? indices[i] + rows : indices[i];
          std::memcpy(result + (outer * shape_.count + i) * bytes, table + (outer * rows + row) * bytes,
                      bytes);
        }
      });
    });
  }

 private:
  GatherShape shape_;
};

}  // namespace

KernelPtr MakeGather(const GatherShape& shape) {
  if (shape.index_bytes == 4) return std::make_unique<Gather<int32_t>>(shape);
  return std::make_unique<Gather<int64_t>>(shape);
}

}  // namespace tensorsan::kernels
