#include <numeric>

#include "base/function_ref.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "ops/wide.h"
#include "tensor/strings.h"

// Distinct values, determinants and log-likelihoods.
namespace tensorsan {
namespace {

// Unique(data) gives the values, where each is first, each element's value, and the counts. NaNs are equal,
// and sort last.
struct Unique {
  static constexpr OpInfo kInfo{.name = "Unique", .max_results = 4, .shape_operands = {0}};
  std::optional<int64_t> axis;
  bool sorted = true;

  void Describe(AttributeVisitor& attributes) {
    attributes("axis", axis);
    attributes("sorted", sorted);
  }

  AxisSplit Split(const Tensor& data) const {
    return axis ? SplitAround(data.shape(), *axis) : AxisSplit{.extent = data.size()};
  }

  // For each slice, the first that equals it; and those first ones, in the result's order.
  struct Groups {
    std::vector<int64_t> leader_of;
    std::vector<int64_t> leaders;
  };

  // `compare` orders two elements by their positions, and is negative, zero or positive.
  Groups Group(const AxisSplit& split, FunctionRef<int(int64_t, int64_t)> compare) const {
    const auto compare_slices = [&](int64_t a, int64_t b) {
      for (int64_t i = 0; i < split.outer * split.inner; ++i) {
        const int64_t base = i / split.inner * split.extent * split.inner + i % split.inner;
        if (const int order = compare(base + a * split.inner, base + b * split.inner); order != 0)
          return order;
      }
      return 0;
    };
    const Scratch<int64_t> order({split.extent});
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      const int result = compare_slices(a, b);
      return result != 0 ? result < 0 : a < b;
    });
    Groups groups{std::vector<int64_t>(split.extent)};
    for (const int64_t slice : order) {
      if (groups.leaders.empty() || compare_slices(groups.leaders.back(), slice) != 0)
        groups.leaders.push_back(slice);
      groups.leader_of[slice] = groups.leaders.back();
    }
    if (!sorted) std::ranges::sort(groups.leaders);
    return groups;
  }

  Groups Group(const Tensor& data) const {
    if (HoldsStrings(data))
      return Group(Split(data),
                   [&](int64_t a, int64_t b) { return StringAt(data, a).compare(StringAt(data, b)); });
    Groups groups;
    WithWideType(data.element(), [&]<typename T>(T) {
      const Wide<T> x(data);
      groups = Group(Split(data), [&](int64_t a, int64_t b) {
        return Below(x[a], x[b]) ? -1 : Below(x[b], x[a]) ? 1 : int{IsNanValue(x[a])} - int{IsNanValue(x[b])};
      });
    });
    return groups;
  }

  void Infer(Types in, std::span<TensorType> out) const {
    Dims dims = axis ? in[0].dims() : Dims{Product(in[0].dims())};
    const Dim count = in[0].constant ? std::ssize(Group(in[0].constant).leaders) : Dim::Unknown();
    const Dim slices = std::exchange(dims[NormalizeAxis(axis.value_or(0), std::ssize(dims))], count);
    const TensorType list{ElementType::kI64, Dims{count}};
    SetResults(out, {{in[0].element, dims}, list, {ElementType::kI64, Dims{slices}}, list});
  }

  void Evaluate(Tensors in, std::span<Tensor> out) const {
    const AxisSplit split = Split(in[0]);
    const Groups groups = Group(in[0]);
    const int64_t count = std::ssize(groups.leaders);
    const Tensor data = Convert(in[0], out[0].element());
    for (int64_t i = 0; i * split.inner < out[0].size(); ++i) {
      const int64_t slice = i / count * split.extent + groups.leaders[i % count];
      CopyElements(data, slice * split.inner, out[0], i * split.inner, split.inner);
    }
    std::vector<int64_t> inverse(split.extent), counts(count);
    for (int64_t i = 0; i < count; ++i) inverse[groups.leaders[i]] = i;
    for (int64_t i = 0; i < split.extent; ++i) ++counts[inverse[i] = inverse[groups.leader_of[i]]];
    if (out.size() > 1) ConvertInto(Tensor::Vector(groups.leaders), out[1]);
    if (out.size() > 2) ConvertInto(Tensor::Vector(inverse), out[2]);
    if (out.size() > 3) ConvertInto(Tensor::Vector(counts), out[3]);
  }
};

struct Det {
  static constexpr OpInfo kInfo{.name = "Det"};

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kFloats);
    RequireRankAtLeast(in[0], 2, "the operand");
    if (Conflict(in[0].dim(-1), in[0].dim(-2)))
      Fail(ErrorKind::kShape, "the matrices of {} are not square", ToString(in[0].dims()));
    return {in[0].element, Dims(in[0].dims().begin(), in[0].dims().end() - 2)};
  }

  // By elimination, with the largest pivot of each column.
  static double Of(std::vector<double> matrix, int64_t n) {
    if (std::ranges::any_of(matrix, IsNanValue<double>)) return NAN;
    double product = 1;
    for (int64_t k = 0; k < n; ++k) {
      double* const top = &matrix[k * n];
      double* pivot = top;
      for (int64_t row = k + 1; row < n; ++row) {
        if (Below(std::fabs(pivot[k]), std::fabs(matrix[row * n + k]))) pivot = &matrix[row * n];
      }
      if (pivot[k] == 0) return 0;
      product *= pivot == top ? pivot[k] : -pivot[k];
      if (pivot != top) std::swap_ranges(top, top + n, pivot);
      for (int64_t row = k + 1; row < n; ++row) {
        const double factor = matrix[row * n + k] / top[k];
        for (int64_t column = k + 1; column < n; ++column) matrix[row * n + column] -= factor * top[column];
      }
    }
    return product;
  }

  void Evaluate(Tensors in, Tensor& out) const {
    const int64_t n = in[0].shape().back();
    const Wide x(in[0]);
    const Scratch y(out.shape());
    for (int64_t i = 0; i < out.size(); ++i)
      y[i] = Of({x.begin() + i * n * n, x.begin() + (i + 1) * n * n}, n);
    y.RoundInto(out);
  }
};

struct LogCumSumExp {
  static constexpr OpInfo kInfo{.name = "LogCumSumExp"};
  int64_t axis = 0;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kFloats);
    NormalizeAxis(axis, in[0].rank());
    return {in[0].element, in[0].shape};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const AxisSplit split = SplitAround(out.shape(), axis);
    const Wide all(in[0]);
    const Scratch results(out.shape());
    for (int64_t lane = 0; lane < split.outer * split.inner; ++lane) {
      const Lane<const double> x(all, split, lane);
      const Lane<double> y(results, split, lane);
      double total = -INFINITY;
      for (int64_t i = 0; i < split.extent; ++i) {
        const double high = Larger(total, x[i]), low = Smaller(total, x[i]);
        y[i] = total = std::isfinite(high) ? high + std::log1p(std::exp(low - high)) : high;
      }
    }
    results.RoundInto(out);
  }
};

// NegativeLogLikelihoodLoss(log-probabilities, classes, class weights?).
struct NegativeLogLikelihoodLoss {
  static constexpr OpInfo kInfo{
      .name = "NegativeLogLikelihoodLoss", .min_operands = 2, .max_operands = 3, .index_operands = {1}};
  enum class Reduction : uint8_t { kMean, kSum, kNone } reduction = Reduction::kMean;
  std::optional<int64_t> ignore_index;

  void Describe(AttributeVisitor& attributes) {
    attributes.Choice("reduction", reduction, {"mean", "sum", "none"});
    attributes("ignore_index", ignore_index);
  }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kFloats, "the scores");
    RequireElement(in[1], Accepts::kIntegers, "the labels");
    RequireSameElement(in[0], in[2]);
    RequireRankAtLeast(in[0], 2, "the scores");
    Dims dims = in[0].dims();
    dims.erase(dims.begin() + 1);
    RequireShape(in[1], dims, "the labels");
    RequireShape(in[2], {in[0].dim(1)}, "the weights");
    return {in[0].element, reduction == Reduction::kNone ? dims : Dims()};
  }

  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
    const AxisSplit split = SplitAround(in[0].shape(), 1);
    const Wide scores(in[0]), weights(in[2]);
    const std::vector<int64_t> labels = in[1].Integers();
    const Scratch y(out.shape());
    double total_weight = 0;
    bool is_sound = true;
    for (int64_t i = 0; i < in[1].size(); ++i) {
      if (labels[i] == ignore_index) continue;
      if (labels[i] < 0 || labels[i] >= split.extent) {
        faults.OutOfBounds({.operand = 1, .element = i, .value = labels[i], .extent = split.extent});
        is_sound = false;
        continue;
      }
      const double weight = in[2] ? weights[labels[i]] : 1;
      total_weight += weight;
      y[reduction == Reduction::kNone ? i : 0] -= weight * Lane<const double>(scores, split, i)[labels[i]];
    }
    if (reduction == Reduction::kMean) y[0] = is_sound ? y[0] / total_weight : 0;
    y.RoundInto(out);
  }
};

}  // namespace

void AddStatisticsOps(OpList& list) { list.Add<Det, LogCumSumExp, NegativeLogLikelihoodLoss, Unique>(); }

}  // namespace tensorsan
