#include "ops/reduction.h"

#include <algorithm>
#include <cmath>

#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

bool NeedsFloats(ReduceKind kind) {
  return kind == ReduceKind::kL2 || kind == ReduceKind::kLogSum || kind == ReduceKind::kLogSumExp;
}

template <typename T, typename Step>
T Fold(std::span<const T> values, T total, Step step) {
  for (const T value : values) total = step(total, value);
  return total;
}

double LogSumExp(std::span<const double> values) {
  const double peak = Fold<double>(values, -INFINITY, [](double a, double b) { return Larger(a, b); });
  if (!std::isfinite(peak)) return peak;
  return peak + std::log(Fold(values, 0.0, [&](double sum, double x) { return sum + std::exp(x - peak); }));
}

template <typename T>
T ReduceRow(ReduceKind kind, std::span<const T> row, ElementType element) {
  using enum ReduceKind;
  if (kind == kMax) return Fold(row, LowestOf<T>(element), [](T a, T b) { return Larger(a, b); });
  if (kind == kMin) return Fold(row, HighestOf<T>(element), [](T a, T b) { return Smaller(a, b); });
  if (kind == kProd) return Fold(row, T{1}, [](T a, T b) { return Times(a, b); });
  if (kind == kL1) return Fold(row, T{}, [](T sum, T x) { return Plus(sum, Magnitude(x)); });
  if (kind == kSumSquare) return Dot(row.data(), row.data(), std::ssize(row));
  if constexpr (std::is_floating_point_v<T>) {
    if (kind == kL2) return std::sqrt(Dot(row.data(), row.data(), std::ssize(row)));
    if (kind == kLogSumExp) return LogSumExp(row);
  }
  const T sum = Fold(row, T{}, [](T a, T b) { return Plus(a, b); });
  if constexpr (std::is_floating_point_v<T>) {
    if (kind == kLogSum) return std::log(sum);
  } else if (row.empty()) {
    return 0;
  }
  return kind == kMean ? sum / static_cast<T>(row.size()) : sum;
}

template <typename T>
std::vector<T> Reduced(std::vector<T> sizes, const std::vector<int64_t>& axes, bool keepdims) {
  for (size_t i = axes.size(); i-- > 0;) {
    sizes[axes[i]] = 1;
    if (!keepdims) sizes.erase(sizes.begin() + axes[i]);
  }
  return sizes;
}

template <typename T, typename Step>
void Scan(const ScanAttributes& scan, const Tensor& data, const Tensor& axis, T identity, Step step,
          Tensor& out) {
  if (out.size() == 0) return;
  const AxisSplit split = SplitAround(data.shape(), axis.IntegerAt(0));
  const Wide<T> x(data);
  const Scratch<T> y(out.shape());
  for (int64_t lane = 0; lane < split.outer * split.inner; ++lane) {
    const Lane<const T> from(x, split, lane);
    const Lane<T> to(y, split, lane);
    const auto at = [&](int64_t i) { return scan.reverse ? split.extent - 1 - i : i; };
    T total = identity;
    for (int64_t i = 0; i < split.extent; ++i) {
      const int64_t term = scan.exclusive ? i - 1 : i;
      if (term >= 0) total = step(total, from[at(term)]);
      to[at(i)] = total;
    }
  }
  y.RoundInto(out);
}

}  // namespace

void ReduceInto(ReduceKind kind, const Tensor& data, const std::vector<int64_t>& axes, Tensor& out) {
  if (out.size() == 0) return;
  std::vector<int64_t> perm = AllAxes(data.rank());
  std::erase_if(perm, [&](int64_t axis) { return std::ranges::binary_search(axes, axis); });
  perm.insert(perm.end(), axes.begin(), axes.end());
  const int64_t length = data.size() / out.size();
  WithWideType(NeedsFloats(kind) ? ElementType::kF64 : data.element(), [&]<typename T>(T) {
    const Wide<T> rows(Transposed(data, perm, kElementTypeOf<T>));
    const Scratch<T> y(out.shape());
    for (int64_t i = 0; i < out.size(); ++i)
      y[i] = ReduceRow<T>(kind, rows.subspan(i * length, length), data.element());
    y.RoundInto(out);
  });
}

void ReduceAttributes::Describe(AttributeVisitor& attributes) {
  attributes("keepdims", keepdims);
  attributes("noop_with_empty_axes", noop_with_empty_axes);
}

std::vector<int64_t> ReduceAttributes::Resolve(int64_t rank, const Tensor& axes) const {
  if (!axes || axes.size() == 0) return AllAxes(noop_with_empty_axes ? 0 : rank);
  std::vector<int64_t> resolved = axes.Integers();
  for (int64_t& axis : resolved) axis = NormalizeAxis(axis, rank);
  std::ranges::sort(resolved);
  resolved.erase(std::unique(resolved.begin(), resolved.end()), resolved.end());
  return resolved;
}

TensorType ReduceAttributes::InferAs(ReduceKind kind, Types in) const {
  const bool orders = kind == ReduceKind::kMax || kind == ReduceKind::kMin;
  RequireElement(in[0], orders ? Accepts::kAll : Accepts::kNumbers, "the data");
  const auto listed = ConstantList(in[1], "the axes");
  if (!listed)
    return keepdims ? TensorType{in[0].element, UnknownDims(in[0].rank())} : TensorType{in[0].element};
  const std::vector<int64_t> axes = Resolve(in[0].rank(), Tensor::Vector(*listed));
  TensorType result{in[0].element, Reduced(in[0].dims(), axes, keepdims)};
  if (kind != ReduceKind::kProd || !in[0].contents || axes.empty()) return result;
  const Dim product = Product(*in[0].contents);
  if (!product.is_constant() && std::ranges::all_of(*in[0].contents, &Dim::is_constant)) return result;
  return WithContents(std::move(result), Dims{product});
}

Tensor ReduceAttributes::Spread(Tensors in, const Tensor& mask) const {
  const std::vector<int64_t> axes = Resolve(mask.rank(), in[1]);
  Tensor spread = Tensor::Zeros(ElementType::kBool, Reduced(mask.shape(), axes, keepdims));
  ReduceInto(ReduceKind::kMax, mask, axes, spread);
  return spread;
}

void ScanAttributes::Describe(AttributeVisitor& attributes) {
  attributes("exclusive", exclusive);
  attributes("reverse", reverse);
}

TensorType ScanAttributes::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers, "the data");
  if (const Dim axis = IntegerScalar(in[1], "the axis"); axis.is_constant())
    NormalizeAxis(axis.constant(), in[0].rank());
  return {in[0].element, in[0].shape};
}

Tensor ScanAttributes::Spread(Tensors in, const Tensor& mask) const {
  Tensor spread = Tensor::Zeros(ElementType::kBool, mask.shape());
  Scan<int64_t>(*this, mask, in[1], 0, Plus<int64_t>, spread);
  return spread;
}

void CumSum::Evaluate(Tensors in, Tensor& out) const {
  WithWideType(out.element(), [&]<typename T>(T) {
    Scan<T>(*this, in[0], in[1], 0, [](T a, T b) { return Plus(a, b); }, out);
  });
}

void CumProd::Evaluate(Tensors in, Tensor& out) const {
  WithWideType(out.element(), [&]<typename T>(T) {
    Scan<T>(*this, in[0], in[1], 1, [](T a, T b) { return Times(a, b); }, out);
  });
}

void AddReductionOps(OpList& list) {
  list.Add<ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2, ReduceSumSquare,
           ReduceLogSum, ReduceLogSumExp, CumSum, CumProd>();
}

}  // namespace tensorsan
