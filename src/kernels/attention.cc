#include "kernels/attention.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "base/memory.h"
#include "kernels/broadcast.h"
#include "kernels/gemm.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kBlockQueries = int64_t{4} * kTileRows;
constexpr int64_t kMostSpanQueries = 32 * kBlockQueries;
constexpr int64_t kMostBlockKeys = 256;
constexpr int64_t kMostDepth = 768;
constexpr int64_t kPackedElements = 128 << 10;
constexpr int64_t kLeastPackingQueries = 4;  // Fewer do not repay the packing of K and V.

struct Scratch {
  alignas(kAlignment) std::array<std::byte, kGemmScratchBytes> gemm;
  alignas(kAlignment) std::array<float, kPackedElements> packed;
  alignas(kAlignment) std::array<float, kBlockQueries * kMostBlockKeys> scores;
  alignas(kAlignment) std::array<float, kBlockQueries * kMostDepth> queries;
  alignas(kAlignment) std::array<float, kMostDepth> row;
  std::array<float, kMostSpanQueries> peaks;
  std::array<float, kMostSpanQueries> sums;
  std::array<float, kBlockQueries> corrections;
};
static_assert(sizeof(Scratch) <= kWorkerScratchBytes);

// The matrices of one operand.
class Matrices {
 public:
  Matrices(const Extents& heads, const Extents& strides)
      : index_(heads, std::span(strides).first(heads.size())),
        rows_(strides[heads.size()]),
        columns_(strides.back()) {}

  int64_t row_stride() const { return rows_; }
  bool has_a_dense_side() const { return rows_ == 1 || columns_ == 1; }
  int64_t Offset(int64_t head, int64_t row) const { return index_.Offset(head) + row * rows_; }
  StridedMatrix Of(const float* data, int64_t head) const {
    return {reinterpret_cast<const std::byte*>(data + Offset(head, 0)), rows_, columns_};
  }

 private:
  StridedIndex index_;
  int64_t rows_;
  int64_t columns_;
};

// A block of K or V, [k, n], with its packed copy if it has one.
struct Factor {
  StridedMatrix matrix;
  int64_t k;
  int64_t n;
  const float* packed = nullptr;
};

int64_t KeysPerBlock(const Loops& loops, const AttentionShape& shape) {
  const int64_t width = loops.panel_width;
  const int64_t fitting = kPackedElements / (shape.depth + RoundUp(shape.value_depth, loops.lanes));
  const int64_t most = std::min(kMostBlockKeys, fitting) / width * width;
  return RoundUp(CeilDivide(shape.keys, CeilDivide(shape.keys, most)), width);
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
        block_keys_(KeysPerBlock(loops, shape)),
        packs_(shape.queries >= kLeastPackingQueries || !key_.has_a_dense_side() ||
               !value_.has_a_dense_side()) {
    if (!shape.mask_strides.empty()) mask_.emplace(shape.heads, shape.mask_strides);
  }

  std::string_view name() const override { return "attention"; }

  void Run(const Call& call) const override {
    const int64_t heads = ElementCount(shape_.heads);
    const double cycles = static_cast<double>((shape_.queries + kLeastPackingQueries) * shape_.keys) *
                          static_cast<double>(shape_.depth + shape_.value_depth + 30) /
                          static_cast<double>(2 * loops_.lanes);
    // Each span of queries packs the keys again, so heads are cut only if there are too few to share evenly.
    const int64_t tasks = TaskCount(call.workers, cycles * static_cast<double>(heads));
    const int64_t wanted = heads % call.workers.size() == 0 ? 1 : CeilDivide(tasks, heads);
    const int64_t spans = std::max(std::min(wanted, CeilDivide(shape_.queries, kBlockQueries)),
                                   CeilDivide(shape_.queries, kMostSpanQueries));
    const auto run = [&](Range range, std::byte* scratch) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        RunSpan(call, i / spans, Share(shape_.queries, spans, i % spans),
                *reinterpret_cast<Scratch*>(scratch));
      }
    };
    const double span_cycles = cycles / static_cast<double>(spans);
    if (span_cycles < kLeastCyclesPerTask) return ForRanges(call.workers, heads * spans, span_cycles, run);
    call.workers.For(heads * spans, [&](int64_t i, std::byte* scratch) { run({i, i + 1}, scratch); });
  }

 private:
  void Pack(Factor& factor, float* packed) const {
    for (int64_t column = 0; column < factor.n; column += loops_.panel_width) {
      PackPanel(loops_, factor.matrix.From(0, column), factor.k,
                std::min(loops_.panel_width, factor.n - column), packed + column * factor.k);
    }
    factor.packed = packed;
  }

  void Map(Opcode opcode, MapOperand a, MapOperand b, float* output, int64_t stride, int64_t rows,
           int64_t columns) const {
    loops_.map[static_cast<int>(opcode)]({{a, b}, output, stride, rows, columns, 0, 0});
  }

  void MultiplyBy(const Factor& b, DenseRows a, int64_t rows, float* c, int64_t c_stride, bool accumulate,
                  Scratch& scratch) const {
    if (packs_) {
      const GemmShape shape = {.m = rows, .n = b.n, .length = b.k};
      const GemmOperands operands = {.a = a,
                                     .packed_b = b.packed,
                                     .b = b.matrix,
                                     .c = c,
                                     .c_stride = c_stride,
                                     .accumulate = accumulate};
      return Multiply(loops_, shape, operands, WholeProduct(shape), scratch.gemm.data());
    }
    const auto* data = reinterpret_cast<const float*>(b.matrix.data);
    for (int64_t r = 0; r < rows; ++r, c += c_stride) {
      float* y = accumulate ? scratch.row.data() : c;
      if (b.matrix.k_stride == 1) {
        loops_.matrix_times_vector({data, b.n, b.k, b.matrix.n_stride}, a.data + r * a.stride, y);
      } else {
        loops_.vector_times_matrix({data, b.k, b.n, b.matrix.k_stride}, a.data + r * a.stride, y);
      }
      if (accumulate) Map(Opcode::kAdd, {c}, {y}, c, 0, 1, b.n);
    }
  }

  // The output holds each query's weighted sum so far, which shrinks whenever a block brings a higher score.
  void RunSpan(const Call& call, int64_t head, Range queries, Scratch& scratch) const {
    const StridedMatrix keys = key_.Of(FloatInput(call, 1), head);
    const StridedMatrix values = value_.Of(FloatInput(call, 2), head);
    float* const output = FloatOutput(call) + output_.Offset(head, queries.begin);
    const int64_t stride = output_.row_stride();
    std::fill_n(scratch.peaks.begin(), queries.size(), -FLT_MAX);
    std::fill_n(scratch.sums.begin(), queries.size(), 0.0F);
    for (int64_t first_key = 0; first_key < shape_.keys; first_key += block_keys_) {
      const int64_t count = std::min(block_keys_, shape_.keys - first_key);
      Factor key = {keys.From(0, first_key), shape_.depth, count};
      Factor value = {values.From(first_key, 0), count, shape_.value_depth};
      if (packs_) {
        Pack(key, scratch.packed.data());
        Pack(value, scratch.packed.data() + shape_.depth * block_keys_);
      }
      for (int64_t done = 0; done < queries.size(); done += kBlockQueries) {
        const int64_t rows = std::min(kBlockQueries, queries.size() - done);
        const int64_t first = queries.begin + done;
        float* const scores = scratch.scores.data();
        float* const sums = output + done * stride;
        MultiplyBy(key, ScaledQueries(call, head, first, rows, scratch), rows, scores, block_keys_, false,
                   scratch);
        loops_.weigh_scores({scores, block_keys_, rows, count, shape_.score_scale,
                             mask_ ? FloatInput(call, 3) + mask_->Offset(head, first) + first_key : nullptr,
                             mask_ ? mask_->row_stride() : 0, &scratch.peaks[done], &scratch.sums[done],
                             scratch.corrections.data()});
        if (first_key > 0)
          Map(Opcode::kMul, {sums, stride}, {scratch.corrections.data(), 1, true}, sums, stride, rows,
              value.n);
        MultiplyBy(value, {scores, block_keys_}, rows, sums, stride, first_key > 0, scratch);
        if (first_key + count == shape_.keys)
          Map(Opcode::kDiv, {sums, stride}, {&scratch.sums[done], 1, true}, sums, stride, rows, value.n);
      }
    }
    if (shape_.nan_weight) ReplaceNanRows(values, queries.size(), output, scratch);
  }

  DenseRows ScaledQueries(const Call& call, int64_t head, int64_t first, int64_t rows,
                          Scratch& scratch) const {
    const DenseRows queries{FloatInput(call, 0) + query_.Offset(head, first), query_.row_stride()};
    if (shape_.query_scale == 1) return queries;
    Map(Opcode::kMul, {queries.data, queries.stride}, {&shape_.query_scale, 0, true}, scratch.queries.data(),
        shape_.depth, rows, shape_.depth);
    return {scratch.queries.data(), shape_.depth};
  }

  // A softmax is NaN throughout where its weights add up to NaN, or to zero because every score is -inf.
  void ReplaceNanRows(const StridedMatrix& values, int64_t rows, float* output, Scratch& scratch) const {
    const float* replacement = nullptr;
    for (int64_t r = 0; r < rows; ++r, output += output_.row_stride()) {
      if (std::isgreater(scratch.sums[r], 0.0F)) continue;
      if (replacement != nullptr) {
        std::copy_n(replacement, shape_.value_depth, output);
        continue;
      }
      std::fill_n(scratch.scores.begin(), block_keys_, *shape_.nan_weight);
      for (int64_t first = 0; first < shape_.keys; first += block_keys_) {
        const Factor value = {values.From(first, 0), std::min(block_keys_, shape_.keys - first),
                              shape_.value_depth};
        MultiplyBy(value, {scratch.scores.data(), 0}, 1, output, 0, first > 0, scratch);
      }
      replacement = output;
    }
  }

  const Loops& loops_;
  AttentionShape shape_;
  Matrices query_;
  Matrices key_;
  Matrices value_;
  Matrices output_;
  std::optional<Matrices> mask_;
  int64_t block_keys_;
  bool packs_;
};

}  // namespace

KernelPtr MakeAttention(Isa isa, const AttentionShape& shape) {
  const auto is_dense = [](const Extents& strides, int64_t columns) {
    return strides.empty() || strides.back() == 1 || columns == 1;
  };
  if (std::max(shape.depth, shape.value_depth) > kMostDepth || !is_dense(shape.query_strides, shape.depth) ||
      !is_dense(shape.mask_strides, shape.keys) || !is_dense(shape.output_strides, shape.value_depth)) {
    return nullptr;
  }
  return std::make_unique<Attention>(LoopsFor(isa), shape);
}

}  // namespace tensorsan::kernels
