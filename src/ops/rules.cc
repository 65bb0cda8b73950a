#include "ops/rules.h"

#include <array>
#include <numeric>
#include <utility>

#include "base/limits.h"

namespace tensorsan {
namespace {

// A longer list cannot describe a tensor's axes, so it is not worth an unknown for each element.
constexpr int64_t kMaxUnknownList = 4 * kMaxRank;

bool IsAccepted(ElementType element, Accepts accepts) {
  if (element == ElementType::kString || IsTiny(element)) return accepts == Accepts::kAll;
  if (element == ElementType::kBool) return accepts == Accepts::kBools || accepts == Accepts::kAll;
  if (IsFloat(element)) return accepts != Accepts::kBools && accepts != Accepts::kIntegers;
  return accepts != Accepts::kBools && accepts != Accepts::kFloats;
}

void RequireList(const TensorType& type, std::string_view role) {
  RequireElement(type, Accepts::kIntegers, role);
  if (type.rank() > 1)
    Fail(ErrorKind::kShape, "{} must have rank 1, not the shape {}", role, ToString(type.dims()));
}

}  // namespace

void RequireElement(const TensorType& type, Accepts accepts, std::string_view role) {
  constexpr std::array kKinds = {"floats", "integers", "numbers", "bools", "anything"};
  if (!type || IsAccepted(type.element, accepts)) return;
  if (IsTiny(type.element)) {
    throw Error(ErrorKind::kInvalid, Format("{} holds {}, which takes no arithmetic", role, type.element),
                "widen it first, with Cast or DequantizeLinear");
  }
  Fail(ErrorKind::kInvalid, "{} must hold {}, not {}", role, kKinds[static_cast<int>(accepts)], type.element);
}

void RequireSameElement(const TensorType& a, const TensorType& b) {
  if (!a || !b || a.element == b.element) return;
  Fail(ErrorKind::kInvalid, "the operands {} and {} must have one element type", Describe(a), Describe(b));
}

void RequireRank(const TensorType& type, int64_t rank, std::string_view role) {
  if (!type.shape || type.rank() == rank) return;
  Fail(ErrorKind::kShape, "{} must have rank {}, not the shape {}", role, rank, ToString(type.dims()));
}

void RequireRankAtLeast(const TensorType& type, int64_t rank, std::string_view role) {
  if (!type.shape || type.rank() >= rank) return;
  Fail(ErrorKind::kShape, "{} must have rank {} or more, not the shape {}", role, rank,
       ToString(type.dims()));
}

void RequireShape(const TensorType& type, const Dims& dims, std::string_view role) {
  if (!Conflict(type, TensorType{type.element, dims})) return;
  Fail(ErrorKind::kShape, "{} must have the shape {}, not {}", role, ToString(dims), ToString(type.dims()));
}

void RequireOneElement(const TensorType& type, std::string_view role) {
  if (!type.shape || std::ranges::none_of(type.dims(), [](const Dim& dim) { return Conflict(dim, 1); }))
    return;
  Fail(ErrorKind::kShape, "{} must have one element, not the shape {}", role, ToString(type.dims()));
}

void RequireBroadcastsTo(const TensorType& type, const Dims& dims, std::string_view role) {
  if (!type.shape) return;
  bool fits = type.rank() <= std::ssize(dims);
  for (int64_t back = 1; fits && back <= type.rank(); ++back) {
    fits = !Conflict(type.dim(-back), 1) || !Conflict(type.dim(-back), dims[dims.size() - back]);
  }
  if (fits) return;
  Fail(ErrorKind::kShape, "the shape {} of {} does not broadcast to {}", ToString(type.dims()), role,
       ToString(dims));
}

Dim AsSize(const Dim& dim, std::string_view role) {
  if (IsNegative(dim)) Fail(ErrorKind::kShape, "{} would give the negative size {}", role, dim.ToString());
  return dim;
}

Dims UnknownDims(int64_t rank) {
  Dims dims(rank);
  std::ranges::generate(dims, Dim::Unknown);
  return dims;
}

std::vector<int64_t> NormalizeAxes(std::vector<int64_t> axes, int64_t rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = NormalizeAxis(axis, rank);
    if (seen[axis]) Fail(ErrorKind::kShape, "axis {} is named twice", axis);
    seen[axis] = true;
  }
  return axes;
}

std::vector<int64_t> AllAxes(int64_t rank) {
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::optional<Dims> IntegerList(const TensorType& type, std::string_view role) {
  if (!type || !type.shape) return std::nullopt;
  RequireList(type, role);
  if (type.contents) return type.contents;
  if (type.constant) {
    const std::vector<int64_t> values = type.constant.Integers();
    return Dims(values.begin(), values.end());
  }
  const Dim length = Product(type.dims());
  if (!length.is_constant() || length.constant() > kMaxUnknownList) return std::nullopt;
  Dims list(length.constant());
  std::ranges::generate(list, Dim::UnknownInteger);
  return list;
}

std::optional<std::vector<int64_t>> ConstantList(const TensorType& type, std::string_view role) {
  std::vector<int64_t> values;
  if (!type) return values;
  const std::optional<Dims> list = IntegerList(type, role);
  if (!list || !std::ranges::all_of(*list, &Dim::is_constant)) return std::nullopt;
  for (const Dim& dim : *list) values.push_back(dim.constant());
  return values;
}

Dim IntegerScalar(const TensorType& type, std::string_view role) {
  RequireElement(type, Accepts::kIntegers, role);
  RequireOneElement(type, role);
  if (type.contents) return type.contents->front();
  return type.constant ? Dim(type.constant.IntegerAt(0)) : Dim::UnknownInteger();
}

std::optional<int64_t> ContentsLength(const TensorType& type) {
  using enum ElementType;
  if ((type.element != kI64 && type.element != kI32 && type.element != kBool) || !type.shape ||
      type.rank() > 1) {
    return std::nullopt;
  }
  const Dim length = Product(type.dims());
  if (!length.is_constant() || length.constant() > kMaxContents) return std::nullopt;
  return length.constant();
}

TensorType WithContents(TensorType type, std::optional<Dims> contents) {
  if (!contents || ContentsLength(type) != std::ssize(*contents)) return type;
  const auto wraps = [](const Dim& dim) {
    return dim.is_constant() && !std::in_range<int32_t>(dim.constant());
  };
  if (type.element == ElementType::kI32 && std::ranges::any_of(*contents, wraps)) return type;
  type.contents = std::move(contents);
  return type;
}

std::vector<TensorType> ConstantTypes(Tensors operands) {
  std::vector<TensorType> types;
  for (const Tensor& operand : operands) types.push_back(TensorType::OfConstant(operand));
  return types;
}

void SetResults(std::span<TensorType> results, std::initializer_list<TensorType> types) {
  std::copy_n(types.begin(), std::min(results.size(), types.size()), results.begin());
}

}  // namespace tensorsan
