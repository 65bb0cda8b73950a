#include "kernels/gather.h"

#include <cstring>

#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

template <typename Index>
void RequireInside(std::span<const Index> indices, int64_t rows) {
  for (const int64_t index : indices) {
    if (index < -rows || index >= rows) Fail(ErrorKind::kFault, "index {} is outside {} rows", index, rows);
  }
}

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
    RequireInside(indices, rows);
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

template <typename Index>
class GatherElements final : public Kernel {
 public:
  explicit GatherElements(const GatherShape& shape) : shape_(shape) {}

  std::string_view name() const override { return "gather-elements"; }

  void Run(const Call& call) const override {
    constexpr int64_t kBytes = 4;
    const int64_t rows = shape_.rows;
    const int64_t inner = shape_.row_bytes / kBytes;
    const int64_t plane = shape_.count * inner;
    const auto* table = static_cast<const std::byte*>(call.inputs[0]);
    const std::span indices(static_cast<const Index*>(call.inputs[1]), shape_.outer * plane);
    auto* result = static_cast<std::byte*>(call.outputs[0]);
    RequireInside(indices, rows);
    ForRanges(call.workers, shape_.outer * plane, 3, [&](Range range, std::byte*) {
      ForEachLine(range, plane, [=](int64_t outer, Range part) {
        int64_t column = part.begin % inner;
        for (int64_t i = outer * plane + part.begin; i < outer * plane + part.end; ++i) {
          const int64_t row = indices[i] < 0 ? indices[i] + rows : indices[i];
          std::memcpy(result + i * kBytes, table + ((outer * rows + row) * inner + column) * kBytes, kBytes);
          if (++column == inner) column = 0;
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

KernelPtr MakeGatherElements(const GatherShape& shape) {
  if (shape.index_bytes == 4) return std::make_unique<GatherElements<int32_t>>(shape);
  return std::make_unique<GatherElements<int64_t>>(shape);
}

}  // namespace tensorsan::kernels
