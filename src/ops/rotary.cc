#include "ops/rotary.h"

#include <numeric>

#include "ops/rules.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

Dims RowsOf(const TensorType& type) { return {type.dims().begin(), type.dims().end() - 1}; }

}  // namespace

TensorType Rotary::Infer(Types in) const {
  for (const TensorType& operand : in) {
    RequireElement(operand, Accepts::kFloats);
    RequireRankAtLeast(operand, 1, "the operand");
  }
  const Dim& width = in[0].dim(-1);
  const Dim& entries = in[1].dim(-1);
  const bool is_odd = width.is_constant() && width.constant() % 2 != 0;
  if (is_odd || Conflict(in[2].dim(-1), entries) ||
      (Conflict(entries, width) && Conflict(entries * 2, width))) {
    Fail(ErrorKind::kShape, "tables of {} and {} do not turn {}", ToString(in[1].dims()),
         ToString(in[2].dims()), ToString(in[0].dims()));
  }
  Dims dims = BroadcastShapes(RowsOf(in[0]), BroadcastShapes(RowsOf(in[1]), RowsOf(in[2])));
  dims.push_back(width);
  return {in[0].element, dims};
}

void Rotary::Evaluate(Tensors in, Tensor& out) const {
  if (out.size() == 0) return;
  const Shape rows(out.shape().begin(), out.shape().end() - 1);
  const int64_t width = out.shape().back();
  const auto row_of = [&](const Tensor& tensor, const Wide<>& values, int64_t row) {
    const std::vector<int64_t> strides =
        BroadcastStrides({tensor.shape().begin(), tensor.shape().end() - 1}, rows);
    const std::vector<int64_t> position = Unravel(row, rows);
    return values.subspan(std::inner_product(strides.begin(), strides.end(), position.begin(), int64_t{0}) *
                          tensor.shape().back());
  };
  const Wide<> all_x(in[0]);
  const Wide<> all_cos(in[1]);
  const Wide<> all_sin(in[2]);
  std::vector<double> y(out.size());
  for (int64_t row = 0; row < out.size() / width; ++row) {
    const auto x = row_of(in[0], all_x, row);
    const auto cos = row_of(in[1], all_cos, row);
    const auto sin = row_of(in[2], all_sin, row);
    for (int64_t pair = 0; pair < width / 2; ++pair) {
      const int64_t a = interleaved ? 2 * pair : pair;
      const int64_t b = a + (interleaved ? 1 : width / 2);
      const auto entry = [&](int64_t value) { return in[1].shape().back() == width ? value : pair; };
      y[row * width + a] = x[a] * cos[entry(a)] - x[b] * sin[entry(a)];
      y[row * width + b] = x[b] * cos[entry(b)] + x[a] * sin[entry(b)];
    }
  }
  ConvertInto(Tensor::Of(out.shape(), y), out);
}

void AddRotaryOps(OpList& list) { list.Add<Rotary>(); }

}  // namespace tensorsan
