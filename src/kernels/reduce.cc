#include "kernels/reduce.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "kernels/loops.h"
#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

// Shares out the lines along the middle axis, as `work(matrix, index)`. They are the matrix's rows if `inner`
// is one, and else its columns. `index` counts the lines before them.
void ForEachMatrix(const Call& call, const AxisShape& shape, double cycles_per_element,
                   FunctionRef<void(const MatrixView&, int64_t)> work) {
  const float* x = FloatInput(call, 0);
  const int64_t extent = shape.extent;
  const int64_t inner = shape.inner;
  const double cycles = static_cast<double>(extent) * cycles_per_element;
  if (inner == 1) {
    ForRanges(call.workers, shape.outer, cycles + 10, [&](Range rows, std::byte*) {
      work({x + rows.begin * extent, rows.size(), extent, extent}, rows.begin);
    });
    return;
  }
  const int64_t width = std::min<int64_t>(inner, 64);
  const int64_t pieces = CeilDivide(inner, width);
  ForRanges(call.workers, shape.outer * pieces, cycles * static_cast<double>(width),
            [&](Range range, std::byte*) {
              ForEachLine(range, pieces, [&](int64_t outer, Range part) {
                const int64_t column = part.begin * width;
                work({x + outer * extent * inner + column, extent, std::min(part.end * width, inner) - column,
                      inner},
                     outer * inner + column);
              });
            });
}

class Reduce final : public Kernel {
 public:
  Reduce(const Loops& loops, const AxisShape& shape, Reduction reduction)
      : loop_(shape.inner == 1 ? loops.reduce_rows : loops.reduce_columns),
        shape_(shape),
        reduction_(reduction) {}

  std::string_view name() const override { return "reduce"; }

  void Run(const Call& call) const override {
    ForEachMatrix(call, shape_, 0.25, [&](const MatrixView& x, int64_t index) {
      loop_(x, reduction_, FloatOutput(call) + index);
    });
  }

 private:
  decltype(Loops::reduce_rows) loop_;
  AxisShape shape_;
  Reduction reduction_;
};

class Softmax final : public Kernel {
 public:
  Softmax(const Loops& loops, const AxisShape& shape, bool logarithm)
      : loop_(shape.inner == 1 ? loops.softmax_rows : loops.softmax_columns),
        shape_(shape),
        logarithm_(logarithm) {}

  std::string_view name() const override { return logarithm_ ? "log-softmax" : "softmax"; }

  void Run(const Call& call) const override {
    ForEachMatrix(call, shape_, 1.5, [&](const MatrixView& x, int64_t) {
      loop_(x, logarithm_, FloatOutput(call) + (x.data - FloatInput(call, 0)));
    });
  }

 private:
  decltype(Loops::softmax_rows) loop_;
  AxisShape shape_;
  bool logarithm_;
};

class LayerNorm final : public Kernel {
 public:
  LayerNorm(const Loops& loops, const NormShape& shape) : loops_(loops), shape_(shape) {}

  std::string_view name() const override { return shape_.subtract_mean ? "layer-norm" : "rms-norm"; }

  void Run(const Call& call) const override {
    if (shape_.columns == 0) return;
    const float* bias = shape_.has_bias ? FloatInput(call, 2) : nullptr;
    ForRanges(call.workers, shape_.rows, static_cast<double>(shape_.columns + 50),
              [&](Range rows, std::byte*) {
                for (int64_t row = rows.begin; row < rows.end; ++row) {
                  const int64_t offset = row * shape_.columns;
                  loops_.normalize(shape_, {FloatInput(call, 0) + offset, FloatInput(call, 1), bias,
                                            FloatOutput(call) + offset});
                }
              });
  }

 private:
  const Loops& loops_;
  NormShape shape_;
};

}  // namespace

KernelPtr MakeReduce(Isa isa, const AxisShape& shape, Reduction reduction) {
  return std::make_unique<Reduce>(LoopsFor(isa), shape, reduction);
}

KernelPtr MakeSoftmax(Isa isa, const AxisShape& shape, bool logarithm) {
  return std::make_unique<Softmax>(LoopsFor(isa), shape, logarithm);
}

KernelPtr MakeLayerNorm(Isa isa, const NormShape& shape) {
  return std::make_unique<LayerNorm>(LoopsFor(isa), shape);
}

bool HasNan(Isa isa, const void* values, int64_t count) {
  return LoopsFor(isa).has_magnitude_above(static_cast<const std::byte*>(values), count, INFINITY);
}

bool HasNonFinite(Isa isa, const void* values, int64_t count) {
  return LoopsFor(isa).has_magnitude_above(static_cast<const std::byte*>(values), count, FLT_MAX);
}

}  // namespace tensorsan::kernels
