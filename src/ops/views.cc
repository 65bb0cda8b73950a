#include "ops/views.h"

#include <algorithm>

#include "ops/rules.h"
#include "ops/stop_gradient.h"

namespace tensorsan {
namespace {

TensorType Viewed(const TensorType& data, Dims dims) {
  return WithContents({data.element, std::move(dims)}, data.contents);
}

// The size that gives `rest` as many elements as `all`, or nothing if there is none.
std::optional<Dim> MissingSize(Dims all, const Dims& rest) {
  Dim divisor = 1;
  for (const Dim& dim : rest) {
    if (const auto twin = std::ranges::find(all, dim); twin != all.end()) {
      all.erase(twin);
    } else {
      divisor = divisor * dim;
    }
  }
  const Dim dividend = Product(all);
  if (divisor == 0) return std::nullopt;
  if (dividend.is_constant() && divisor.is_constant() && dividend.constant() % divisor.constant() != 0) {
    return std::nullopt;
  }
  return FloorDiv(dividend, divisor);
}

// For a result whose rank follows from the number of axes, when they themselves are unknown.
TensorType WithUnknownAxes(Types in, int64_t change_per_axis) {
  const std::optional<Dims> axes = IntegerList(in[1], "the axes");
  const int64_t rank = axes ? in[0].rank() + change_per_axis * std::ssize(*axes) : -1;
  return rank < 0 ? TensorType{in[0].element} : TensorType{in[0].element, UnknownDims(rank)};
}

}  // namespace

// A symbolic size in the target is taken at its word, although a zero there would copy the data's size.
TensorType Reshape::Infer(Types in) const {
  const TensorType& data = in[0];
  if (!data) return {};
  const std::optional<Dims> target = IntegerList(in[1], "the shape");
  if (!target) return {data.element};
  const auto fail = [&](std::string_view reason) {
    Fail(ErrorKind::kShape, "cannot reshape {} to {}: {}", tensorsan::Describe(data), ToString(*target),
         reason);
  };

  const int64_t wildcards = std::ranges::count(*target, Dim(-1));
  if (wildcards > 1) fail("only one size may be -1");
  Dims dims;
  for (size_t axis = 0; axis < target->size(); ++axis) {
    const Dim& size = (*target)[axis];
    if (size == -1) continue;
    if (IsNegative(size + 1)) fail("a size is below -1");
    if (size == 0 && allowzero && wildcards > 0) fail("with allowzero, 0 and -1 may not both appear");
    if (size == 0 && !allowzero) {
      if (data.shape && axis >= data.dims().size())
        fail("a 0 copies the size of an axis that the data lacks");
      dims.push_back(data.shape ? data.dims()[axis] : Dim::Unknown());
    } else {
      const bool is_size =
          wildcards > 0 || size.IsNonNegative() || (data.shape && std::ranges::count(data.dims(), size) > 0);
      dims.push_back(is_size ? size : Dim::Unknown());
    }
  }

  if (wildcards > 0) {
    const std::optional<Dim> missing = data.shape ? MissingSize(data.dims(), dims) : Dim::Unknown();
    if (!missing) fail("no size in place of -1 gives as many elements");
    dims.insert(dims.begin() + (std::ranges::find(*target, Dim(-1)) - target->begin()), *missing);
  }
  if (data.shape && Conflict(Product(data.dims()), Product(dims))) {
    fail(Format("it has {} elements, not {}", Product(data.dims()).ToString(), Product(dims).ToString()));
  }
  return Viewed(data, std::move(dims));
}

TensorType Flatten::Infer(Types in) const {
  const Dims& dims = in[0].dims();
  const auto cut = dims.begin() + (axis == in[0].rank() ? axis : NormalizeAxis(axis, in[0].rank()));
  return {in[0].element, Dims{Product(Dims(dims.begin(), cut)), Product(Dims(cut, dims.end()))}};
}

TensorType Squeeze::Infer(Types in) const {
  Dims dims = in[0].dims();
  if (!in[1]) {
    if (!in[0].StaticShape()) return {in[0].element};
    std::erase(dims, Dim(1));
    return Viewed(in[0], std::move(dims));
  }
  const auto listed = ConstantList(in[1], "the axes");
  if (!listed) return WithUnknownAxes(in, -1);
  std::vector<int64_t> axes = NormalizeAxes(*listed, in[0].rank());
  std::ranges::sort(axes, std::greater());
  for (const int64_t axis : axes) {
    if (Conflict(dims[axis], 1)) {
      Fail(ErrorKind::kShape, "cannot squeeze axis {} of {}: its size is not 1", axis,
           ToString(in[0].dims()));
    }
    dims.erase(dims.begin() + axis);
  }
  return Viewed(in[0], std::move(dims));
}

TensorType Unsqueeze::Infer(Types in) const {
  const auto listed = ConstantList(in[1], "the axes");
  if (!listed) return WithUnknownAxes(in, 1);
  std::vector<int64_t> axes = NormalizeAxes(*listed, in[0].rank() + std::ssize(*listed));
  std::ranges::sort(axes);
  Dims dims = in[0].dims();
  for (const int64_t axis : axes) dims.insert(dims.begin() + axis, Dim(1));
  return Viewed(in[0], std::move(dims));
}

void ShapeOf::Describe(AttributeVisitor& attributes) {
  attributes("start", start);
  attributes("end", end);
}

TensorType ShapeOf::Infer(Types in) const {
  if (!in[0].shape) return {ElementType::kI64, UnknownDims(1)};
  const int64_t rank = in[0].rank();
  const auto clamp = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t first = clamp(start);
  const int64_t last = std::max(first, clamp(end.value_or(rank)));
  return {ElementType::kI64, Dims{Dim(last - first)},
          Dims(in[0].dims().begin() + first, in[0].dims().begin() + last)};
}

TensorType Size::Infer(Types in) const {
  return {ElementType::kI64, Dims(), Dims{in[0].shape ? Product(in[0].dims()) : Dim::Unknown()}};
}

void AddViewOps(OpList& list) {
  list.Add<Identity, Reshape, Flatten, Squeeze, Unsqueeze, ShapeOf, Size, StopGradient>();
  list.definitions.back().standard = false;
}

}  // namespace tensorsan
