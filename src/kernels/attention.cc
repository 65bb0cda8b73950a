#include "kernels/attention.h"

#include <algorithm>
#include <cmath>

#include "kernels/broadcast.h"
#include "kernels/gemm.h"

namespace tensorsan::kernels {
namespace {

// The rest of a worker's scratch, in floats.
constexpr int64_t kQueryElements = 16 << 10;
constexpr int64_t kScoreElements = 64 << 10;
constexpr int64_t kPackedElements = 112 << 10;
static_assert(kGemmScratchBytes + sizeof(float) * (kQueryElements + kScoreElements + kPackedElements) <=
              kWorkerScratchBytes);

constexpr int64_t kLeastQueries = 4;  // Fewer do not repay the packing of K and V.

// The matrices of one operand.
class Matrices {
 public:
  Matrices(const Extents& heads, const Extents& strides)
      : index_(heads, std::span(strides).first(heads.size())),
        rows_(strides[heads.size()]),
        columns_(strides.back()) {}

  int64_t row_stride() const { return rows_; }
  int64_t Offset(int64_t head, int64_t row) const { return index_.Offset(head) + row * rows_; }
  StridedMatrix Of(const float* data, int64_t head) const {
    return {reinterpret_cast<const std::byte*>(data + Offset(head, 0)), rows_, columns_};
  }

 private:
  StridedIndex index_;
  int64_t rows_;
  int64_t columns_;
};

int64_t MostRowsAtOnce(const AttentionShape& shape) {
  return std::min(kScoreElements / shape.keys, kQueryElements / shape.depth) / kTileRows * kTileRows;
}

class Attention final : public Kernel {
 public:
  Attention(const Loops& loops, const AttentionShape& shape)
      : loops_(loops),
        shape_(shape),
        query_(shape.heads, shape.query_strides),
        key_(shape.heads, shape.key_strides),
        value_(shape.heads, shape.value_strides),
        output_(shape.heads, shape.output_strides),
        key_size_(PackedSize(loops, shape.depth, shape.keys)),
        packs_once_(key_size_ + PackedSize(loops, shape.keys, shape.value_depth) <= kPackedElements),
        block_rows_(std::min<int64_t>(MostRowsAtOnce(shape), (packs_once_ ? 4 : 24) * kTileRows)) {
    if (!shape.mask_strides.empty()) mask_.emplace(shape.heads, shape.mask_strides);
  }

  std::string_view name() const override { return "attention"; }

  void Run(const Call& call) const override {
    const int64_t blocks = CeilDivide(shape_.queries, block_rows_);
    const double cycles = static_cast<double>(block_rows_ * shape_.keys) *
                          static_cast<double>(shape_.depth + shape_.value_depth + 40) /
                          static_cast<double>(2 * loops_.lanes);
    const int64_t heads = ElementCount(shape_.heads);
    // Whole heads pack their keys only once, so they are cut only if there are too few to share.
    const int64_t parts = std::min(
        blocks, CeilDivide(TaskCount(call.workers, cycles * static_cast<double>(heads * blocks)), heads));
    ForRanges(call.workers, heads * parts, cycles * static_cast<double>(blocks) / static_cast<double>(parts),
              [&](Range range, std::byte* scratch) {
                for (int64_t i = range.begin; i < range.end; ++i) {
                  RunHead(call, i / parts, Share(shape_.queries, parts, i % parts), scratch);
                }
              });
  }

 private:
  void Pack(const StridedMatrix& matrix, int64_t k, int64_t n, float* packed) const {
    for (int64_t column = 0; column < n; column += loops_.panel_width) {
      PackPanel(loops_, matrix.From(0, column), k, std::min(loops_.panel_width, n - column),
                packed + column * k);
    }
  }

  void Map(Opcode opcode, MapOperand a, MapOperand b, float* output, int64_t rows, int64_t columns) const {
    loops_.map[static_cast<int>(opcode)]({{a, b}, output, columns, rows, columns, 0, 0});
  }

  void RunHead(const Call& call, int64_t head, Range queries, std::byte* scratch) const {
    auto* const scaled = reinterpret_cast<float*>(scratch + kGemmScratchBytes);
    float* const scores = scaled + kQueryElements;
    float* const keys = packs_once_ ? scores + kScoreElements : nullptr;
    float* const values = packs_once_ ? keys + key_size_ : nullptr;
    const StridedMatrix key = key_.Of(FloatInput(call, 1), head);
    const StridedMatrix value = value_.Of(FloatInput(call, 2), head);
    if (packs_once_) {
      Pack(key, shape_.depth, shape_.keys, keys);
      Pack(value, shape_.keys, shape_.value_depth, values);
    }
    for (int64_t first = queries.begin; first < queries.end; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, queries.end - first);
      DenseRows query{FloatInput(call, 0) + query_.Offset(head, first), query_.row_stride()};
      if (shape_.query_scale != 1) {
        Map(Opcode::kMul, {query.data, query.stride}, {&shape_.query_scale, 0, true}, scaled, rows,
            shape_.depth);
        query = {scaled, shape_.depth};
      }
      const GemmShape scoring = {.m = rows, .n = shape_.keys, .length = shape_.depth};
      Multiply(loops_, scoring,
               {.a = query, .packed_b = keys, .b = key, .c = scores, .c_stride = shape_.keys},
               WholeProduct(scoring), scratch);
      Weigh(scores, rows, mask_ ? FloatInput(call, 3) + mask_->Offset(head, first) : nullptr);
      const GemmShape mixing = {.m = rows, .n = shape_.value_depth, .length = shape_.keys};
      Multiply(loops_, mixing,
               {.a = DenseRows{scores, shape_.keys},
                .packed_b = values,
                .b = value,
                .c = FloatOutput(call) + output_.Offset(head, first),
                .c_stride = output_.row_stride()},
               WholeProduct(mixing), scratch);
    }
  }

  void Weigh(float* scores, int64_t rows, const float* mask) const {
    const int64_t keys = shape_.keys;
    if (shape_.score_scale != 1)
      Map(Opcode::kMul, {scores, 0}, {&shape_.score_scale, 0, true}, scores, 1, rows * keys);
    if (mask != nullptr) Map(Opcode::kAdd, {scores, keys}, {mask, mask_->row_stride()}, scores, rows, keys);
    loops_.softmax_rows({scores, rows, keys, keys}, false, scores);
    for (float* row = scores; shape_.nan_weight && row < scores + rows * keys; row += keys) {
      if (std::isnan(*row)) std::fill_n(row, keys, *shape_.nan_weight);
    }
  }

  const Loops& loops_;
  AttentionShape shape_;
  Matrices query_;
  Matrices key_;
  Matrices value_;
  Matrices output_;
  std::optional<Matrices> mask_;
  int64_t key_size_;
  bool packs_once_;  // Otherwise each block of queries packs K and V again, piece by piece.
  int64_t block_rows_;
};

}  // namespace

KernelPtr MakeAttention(Isa isa, const AttentionShape& shape) {
  const auto is_dense = [](const Extents& strides, int64_t columns) {
    return strides.empty() || strides.back() == 1 || columns == 1;
  };
  if (shape.queries < kLeastQueries || MostRowsAtOnce(shape) == 0 ||
      !is_dense(shape.query_strides, shape.depth) || !is_dense(shape.mask_strides, shape.keys) ||
      !is_dense(shape.output_strides, shape.value_depth)) {
    return nullptr;
  }
  return std::make_unique<Attention>(LoopsFor(isa), shape);
}

}  // namespace tensorsan::kernels
