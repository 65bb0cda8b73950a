#include "kernels/matmul.h"

#include <algorithm>
#include <utility>

#include "kernels/broadcast.h"
#include "kernels/gemm.h"
#include "kernels/narrow.h"

namespace tensorsan::kernels {
namespace {

// Locates the rows of an A that is stored as [k, m], by gathering them.
struct TransposedRows {
  const Loops& loops;
  const float* data;
  int64_t m;

  void operator()(Range rows, const DepthBlock& block, const float** pointers, float* patch) const {
    const int64_t length = block.part.size();
    loops.transpose(reinterpret_cast<const std::byte*>(data + block.part.begin * m + rows.begin), m, length,
                    rows.size(), reinterpret_cast<std::byte*>(patch), length);
    for (int64_t r = 0; r < rows.size(); ++r) pointers[r] = patch + r * length;
  }
};

Extents OutputShape(const MatMulShape& shape) {
  Extents output = BroadcastShape(shape.a_batch, shape.b_batch);
  output.insert(output.end(), {shape.m, shape.n});
  return output;
}

// Matrices that share one B are one tall matrix.
MatMulShape Simplify(MatMulShape shape) {
  if (shape.m == 1) shape.transpose_a = false;
  if (ElementCount(OutputShape(shape)) == 0) return {.n = shape.n, .k = shape.k};
  while (!shape.transpose_a && !shape.a_batch.empty() &&
         (shape.b_batch.empty() || shape.b_batch.back() == 1)) {
    shape.m *= shape.a_batch.back();
    shape.a_batch.pop_back();
    if (!shape.b_batch.empty()) shape.b_batch.pop_back();
  }
  return shape;
}

class MatMul final : public Kernel {
 public:
  MatMul(const Loops& loops, const MatMulShape& shape, PackedWeightsPtr weights, const Epilogue& epilogue,
         const NarrowLoops* narrow = nullptr)
      : loops_(loops),
        narrow_(narrow),
        shape_(Simplify(shape)),
        batch_(BroadcastShape(shape_.a_batch, shape_.b_batch)),
        a_index_(batch_, BroadcastStrides(shape_.a_batch, batch_)),
        b_index_(batch_, BroadcastStrides(shape_.b_batch, batch_)),
        weights_(std::move(weights)),
        packed_(weights_ ? PackedData() : nullptr),
        program_(loops, epilogue, OutputShape(shape), {.first_input = 2, .with_finish = !is_vector()}) {}

  std::string_view name() const override {
    if (narrow_ != nullptr) return "matmul-narrow";
    return is_vector() ? "matmul-vector" : weights_ ? "matmul-packed" : "matmul";
  }

  void Run(const Call& call) const override { is_vector() ? RunVector(call) : RunBlocked(call); }

  void SetWeights(PackedWeightsPtr weights) {
    weights_ = std::move(weights);
    packed_ = PackedData();
  }

 private:
  // One row would use a packed B just once, so it reads B where it lies.
  bool is_vector() const { return shape_.m == 1 && shape_.k > 0 && !weights_; }

  int64_t elements_per_float() const { return narrow_ != nullptr ? 2 : 1; }

  const float* PackedData() const {
    return weights_->DataFor(loops_,
                             CeilDivide(PackedSize(loops_, shape_.k, shape_.n), elements_per_float()));
  }

  const float* A(const Call& call, int64_t product) const {
    return FloatInput(call, 0) + a_index_.Offset(product) * shape_.m * shape_.k;
  }

  const float* B(const Call& call, int64_t product) const {
    return FloatInput(call, 1) + b_index_.Offset(product) * shape_.k * shape_.n;
  }

  void RunBlocked(const Call& call) const {
    const GemmShape gemm = {.m = shape_.m, .n = shape_.n, .length = shape_.k};
    const auto run = [&](const GemmTask& task, const GemmTask& next, std::byte* scratch) {
      const DenseRows dense = {A(call, task.product), shape_.k};
      const TransposedRows transposed = {loops_, dense.data, shape_.m};
      GemmOperands operands = {.a = shape_.transpose_a ? LocateRows(transposed) : LocateRows(dense),
                               .packed_b = packed_,
                               .narrow = narrow_,
                               .c = FloatOutput(call) + task.product * shape_.m * shape_.n,
                               .c_stride = shape_.n,
                               .program = &program_,
                               .call = &call,
                               .first_row = task.product * shape_.m};
      if (weights_) {
        operands.next_b = packed_ + next.columns.begin * shape_.k / elements_per_float();
      } else {
        operands.b = DenseMatrix(B(call, task.product), shape_.k, shape_.n, shape_.transpose_b);
      }
      Multiply(loops_, gemm, operands, task, scratch);
    };
    ForEachGemmTask(loops_, call.workers, ElementCount(batch_), gemm, run);
  }

  void RunVector(const Call& call) const {
    constexpr int64_t kWidth = 64;
    const int64_t n = shape_.n;
    const int64_t k = shape_.k;
    const int64_t pieces = CeilDivide(n, kWidth);
    const double cycles = static_cast<double>(k * std::min(n, kWidth)) / 4;
    ForRanges(call.workers, ElementCount(batch_) * pieces, cycles, [&](Range range, std::byte* scratch) {
      ForEachLine(range, pieces, [&](int64_t product, Range part) {
        const Range columns = {part.begin * kWidth, std::min(part.end * kWidth, n)};
        const float* b = B(call, product);
        float* y = FloatOutput(call) + product * n + columns.begin;
        if (shape_.transpose_b) {
          loops_.matrix_times_vector({b + columns.begin * k, columns.size(), k, k}, A(call, product), y);
        } else {
          loops_.vector_times_matrix({b + columns.begin, k, columns.size(), n}, A(call, product), y);
        }
        program_.Apply(call, {product, product + 1}, columns, scratch);
      });
    });
  }

  const Loops& loops_;
  const NarrowLoops* narrow_;  // Null for float32 weights.
  MatMulShape shape_;
  Extents batch_;
  StridedIndex a_index_;
  StridedIndex b_index_;
  PackedWeightsPtr weights_;
  const float* packed_;
  Program program_;
};

constexpr int64_t kBandElements = 1 << 20;

// Whole rows of a stored [n, k] make whole panels.
void PackTransposed(const Loops& loops, const WeightColumns& b, int64_t k, float* packed, Workers& workers,
                    FunctionRef<void()> was_read) {
  const int64_t band = RoundUp(CeilDivide(kBandElements, k), loops.panel_width);
  for (int64_t first = 0; first < b.n; first += band) {
    const StridedMatrix source = DenseMatrix(b.data, k, b.n, true).From(0, first);
    ForEachPanel(loops, workers, 1, k, std::min(band, b.n - first), [&](int64_t, Range columns) {
      PackPanel(loops, source.From(0, columns.begin), k, columns.size(),
                packed + (first + columns.begin) * k);
    });
    was_read();
  }
}

// A few rows of a stored [k, n] go to every panel at a time, so that memory is read in long streams.
void PackPlain(const Loops& loops, const WeightColumns& b, int64_t k, float* packed, Workers& workers,
               FunctionRef<void()> was_read) {
  constexpr int64_t kRows = 8;
  const StridedMatrix source = DenseMatrix(b.data, k, b.n, false);
  const int64_t band = RoundUp(CeilDivide(kBandElements, b.n), kRows * workers.size());
  for (int64_t first = 0; first < k; first += band) {
    const int64_t groups = CeilDivide(std::min(band, k - first), kRows);
    ForRanges(workers, groups, static_cast<double>(kRows * b.n), [&](Range range, std::byte*) {
      for (int64_t row = first + range.begin * kRows; row < first + range.end * kRows; row += kRows) {
        for (int64_t column = 0; column < b.n; column += loops.panel_width) {
          const int64_t columns = std::min(loops.panel_width, b.n - column);
          PackPanel(loops, source.From(row, column), std::min(kRows, k - row), columns,
                    packed + column * k + row * RoundUp(columns, loops.lanes));
        }
      }
    });
    was_read();
  }
}

}  // namespace

PackedWeightsPtr PackMatMulWeights(Isa isa, const void* b, int64_t k, int64_t n, bool transpose_b,
                                   Workers& workers) {
  const WeightColumns whole = {b, n};
  return PackMatMulWeights(isa, {&whole, 1}, k, transpose_b, workers, [](size_t) {});
}

PackedWeightsPtr PackMatMulWeights(Isa isa, std::span<const WeightColumns> pieces, int64_t k,
                                   bool transpose_b, Workers& workers, FunctionRef<void(size_t)> was_read) {
  const Loops& loops = LoopsFor(isa);
  int64_t n = 0;
  for (const WeightColumns& piece : pieces) {
    Expect(n % loops.panel_width == 0, "joined weights do not fill whole panels");
    n += piece.n;
  }
  auto packed = std::make_shared<PackedWeights>(loops, PackedWeights::Form::kPanels, PackedSize(loops, k, n));
  float* next = packed->data();
  for (size_t i = 0; i < pieces.size() && k > 0 && n > 0; next += pieces[i++].n * k) {
    (transpose_b ? PackTransposed : PackPlain)(loops, pieces[i], k, next, workers, [&] { was_read(i); });
  }
  return packed;
}

KernelPtr MakeMatMul(Isa isa, const MatMulShape& shape, PackedWeightsPtr packed_b, const Epilogue& epilogue) {
  return std::make_unique<MatMul>(LoopsFor(isa), shape, std::move(packed_b), epilogue);
}

KernelPtr MakeNarrowMatMul(Isa isa, NarrowType type, const MatMulShape& shape, PackedWeightsPtr packed_b,
                           const Epilogue& epilogue) {
  return std::make_unique<MatMul>(LoopsFor(isa), shape, std::move(packed_b), epilogue,
                                  &NarrowLoopsFor(isa, type));
}

KernelPtr WithOtherWeights(const Kernel& matmul, PackedWeightsPtr packed_b) {
  auto copy = std::make_unique<MatMul>(dynamic_cast<const MatMul&>(matmul));
  copy->SetWeights(std::move(packed_b));
  return copy;
}

}  // namespace tensorsan::kernels
