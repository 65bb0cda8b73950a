#include <cmath>
#include <map>

#include "ops/convolution.h"
#include "ops/einsum.h"
#include "ops/matmul.h"
#include "sanitize/prove/rules.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

// A sum of weights times intervals.
struct WeightedSum {
  double low = 0;
  double high = 0;
  double magnitudes = 0;

  void Add(double weight, const Interval& x) {
    low += std::min(weight * x.low, weight * x.high);
    high += std::max(weight * x.low, weight * x.high);
    magnitudes += std::fabs(weight) * x.magnitude();
  }
};

// The sums, times alpha, plus a bias: as float32 arithmetic gives them in any order.
Bounds Finished(const std::vector<WeightedSum>& sums, int64_t axis, double terms,
                const std::vector<Interval>& bias, double alpha = 1) {
  Bounds out{.lanes = {}, .axis = axis};
  for (size_t i = 0; i < sums.size(); ++i) {
    const double magnitudes = sums[i].magnitudes * std::fabs(alpha) + bias[i].magnitude();
    if (!(std::max(magnitudes, sums[i].magnitudes) < kSafeInFloat32)) return {.doubt = kInnerOverflow};
    const Interval sum = Interval{sums[i].low, sums[i].high} * Interval::Point(alpha) + bias[i];
    out.lanes.push_back(Widened(sum, 0, magnitudes * SumError(terms) + terms * 0x1p-126));
  }
  return out;
}

// From none to `terms` products of any a and any b.
WeightedSum AnyProducts(const Interval& a, const Interval& b, double terms) {
  WeightedSum sum;
  sum.Add(terms, Hull(a * b, Interval::Point(0)));
  return sum;
}

bool IsFloatWeight(const Bounds& value) {
  return value.exact && value.exact.size() > 0 && IsFloat(value.element) &&
         value.element != ElementType::kF64;
}

std::vector<WeightedSum> TimesWeights(const Bounds& a, const Tensor& matrix, bool transposed) {
  const Tensor floats = Convert(matrix, ElementType::kF32);
  const std::span<const float> weights = floats.values<float>();
  const int64_t depth = matrix.shape()[transposed ? 1 : 0];
  const int64_t columns = matrix.shape()[transposed ? 0 : 1];
  const std::vector<Interval> lanes = a.Along(-1, depth);
  const Ball* ball = a.ball && std::ssize(a.ball->scale) == depth ? &*a.ball : nullptr;
  std::vector<WeightedSum> sums(columns);
  std::vector<WeightedSum> centers(columns);
  std::vector<double> squares(columns);
  for (int64_t row = 0; row < matrix.shape()[0]; ++row) {
    for (int64_t place = 0; place < matrix.shape()[1]; ++place) {
      const double weight = weights[row * matrix.shape()[1] + place];
      const auto [k, column] = transposed ? std::pair(place, row) : std::pair(row, place);
      sums[column].Add(weight, lanes[k]);
      if (ball == nullptr) continue;
      centers[column].Add(weight, ball->offset[k]);
      squares[column] += weight * ball->scale[k] * weight * ball->scale[k];
    }
  }
  for (int64_t column = 0; ball != nullptr && column < columns; ++column) {
    const double reach = std::sqrt(squares[column]);  // By Cauchy and Schwarz.
    sums[column].low = std::max(sums[column].low, centers[column].low - reach);
    sums[column].high = std::min(sums[column].high, centers[column].high + reach);
  }
  return sums;
}

Bounds MatrixProduct(const Node& node, const OperandBounds& in, const Gemm& gemm) {
  const Bounds a = gemm.transA ? Bounds::Of(in[0].hull()) : in[0];
  const Bounds& b = in[1];
  const TensorType& b_type = node.operand(1)->type;
  const bool b_is_matrix = b_type.shape && b_type.rank() >= 2;
  std::optional<int64_t> depth = KnownSize(node.operand(0)->type, gemm.transA ? -2 : -1);
  if (!depth) depth = KnownSize(b_type, gemm.transB || !b_is_matrix ? -1 : -2);
  const auto terms = static_cast<double>(depth.value_or(kMostOpenTerms));

  std::vector<WeightedSum> sums;
  if (IsFloatWeight(b) && b.exact.rank() == 2) {
    sums = TimesWeights(a, b.exact, gemm.transB);
  } else {
    const bool by_column = b_is_matrix && !gemm.transB && b.axis == -1;
    for (const Interval& column : by_column ? b.lanes : std::vector{b.hull()}) {
      // A row of a softmax averages the column, however long it is.
      const bool averages = a.row_sum < terms * a.hull().high;
      sums.push_back(averages ? AnyProducts({0, 1}, column, a.row_sum)
                              : AnyProducts(a.hull(), column, terms));
    }
  }
  std::vector bias(sums.size(), Interval::Point(0));
  if (node.operand(2) != nullptr) bias = in[2].Along(-1, std::ssize(sums));
  for (Interval& lane : bias) lane = lane * Interval::Point(gemm.beta);
  return Finished(sums, -1, terms, bias, gemm.alpha);
}

std::optional<Bounds> Convolution(const Node& node, const OperandBounds& in, const WindowAttributes& window,
                                  int64_t groups, bool transposed) {
  const std::optional<Shape> shape = node.operand(1)->type.StaticShape();
  if (!shape || shape->size() < 3 || ElementCount(*shape) == 0 || groups < 1 || (*shape)[0] % groups != 0 ||
      window.channels_last) {
    return std::nullopt;
  }
  const int64_t rows = (*shape)[0];
  const int64_t per_group = (*shape)[1];
  const int64_t taps = ElementCount(*shape) / rows / per_group;
  const int64_t axis = 1 - std::ssize(*shape);
  const int64_t inputs = transposed ? rows : per_group * groups;
  const int64_t outputs = transposed ? per_group * groups : rows;
  const int64_t terms = inputs / groups * taps;
  const auto bias = [&](int64_t count) {
    return node.operand(2) != nullptr ? in[2].Along(-1, count) : std::vector(count, Interval::Point(0));
  };
  if (!IsFloatWeight(in[1]))
    return Finished({AnyProducts(in[0].hull(), in[1].hull(), terms)}, axis, terms, bias(1));

  std::vector<Interval> lanes = in[0].Along(axis, inputs);
  if (transposed || window.pads_to_same() ||
      std::ranges::any_of(window.pads, [](int64_t pad) { return pad != 0; })) {
    for (Interval& lane : lanes) lane = Hull(lane, Interval::Point(0));
  }
  const Tensor floats = Convert(in[1].exact, ElementType::kF32);
  const float* weight = floats.values<float>().data();
  std::vector<WeightedSum> sums(outputs);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t member = 0; member < per_group; ++member) {
      const int64_t other = row / (rows / groups) * per_group + member;
      const auto [input, output] = transposed ? std::pair(row, other) : std::pair(other, row);
      for (int64_t tap = 0; tap < taps; ++tap) sums[output].Add(*weight++, lanes[input]);
    }
  }
  return Finished(sums, axis, terms, bias(outputs));
}

// Of two operands, with every axis named.
std::optional<Bounds> Contraction(const Node& node, const OperandBounds& in, std::string_view equation) {
  const size_t arrow = equation.find("->");
  if (in.size() != 2 || arrow == std::string_view::npos || equation.find('.') != std::string_view::npos) {
    return std::nullopt;
  }
  std::map<char, double> summed;
  size_t operand = 0;
  int64_t axis = 0;
  for (const char label : equation.substr(0, arrow)) {
    if (label == ' ') continue;
    if (label == ',') {
      operand = 1;
      axis = 0;
      continue;
    }
    const double size = MostTerms(node.operand(operand)->type, axis++);
    if (equation.find(label, arrow) == std::string_view::npos) summed[label] = std::max(summed[label], size);
  }
  double terms = 1;
  for (const auto& [label, size] : summed) terms *= size;
  if (std::max(in[0].hull().magnitude(), in[1].hull().magnitude()) * terms > kSafeInFloat32)
    return std::nullopt;
  return Finished({AnyProducts(in[0].hull(), in[1].hull(), terms)}, -1, terms, {Interval::Point(0)});
}

}  // namespace

std::optional<Bounds> BoundProduct(const Node& node, const OperandBounds& in) {
  if (const auto* matmul = node.As<MatMul>()) return MatrixProduct(node, in, {.transB = matmul->transpose_b});
  if (const auto* gemm = node.As<Gemm>()) return MatrixProduct(node, in, *gemm);
  if (const auto* conv = node.As<Conv>()) return Convolution(node, in, *conv, conv->group, false);
  if (const auto* conv = node.As<ConvTranspose>()) return Convolution(node, in, *conv, conv->group, true);
  if (const auto* einsum = node.As<Einsum>()) return Contraction(node, in, einsum->equation);
  return std::nullopt;
}

}  // namespace tensorsan
