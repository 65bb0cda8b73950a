#include "ops/generators.h"

#include <cmath>

#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

Dim CheckedLength(double length) {
  if (!(length < 0x1p62))
    Fail(ErrorKind::kLimit, "a range of {} elements is too large for any memory", length);
  return static_cast<int64_t>(std::max(length, 0.0));
}

Dim FloatRangeLength(Types in) {
  if (!in[0].constant || !in[1].constant || !in[2].constant) return Dim::Unknown();
  const double start = in[0].constant.FloatAt(0);
  const double limit = in[1].constant.FloatAt(0);
  const double delta = in[2].constant.FloatAt(0);
  if (delta == 0 || !std::isfinite(start) || !std::isfinite(limit) || !std::isfinite(delta)) {
    Fail(ErrorKind::kShape, "a range from {} to {} in steps of {} has no length", start, limit, delta);
  }
  return CheckedLength(std::ceil((limit - start) / delta));
}

Dim IntegerRangeLength(Types in) {
  const Dim start = IntegerScalar(in[0], "the start");
  const Dim limit = IntegerScalar(in[1], "the limit");
  const Dim delta = IntegerScalar(in[2], "the step");
  if (!delta.is_constant()) return Dim::Unknown();
  if (delta == 0) {
    Fail(ErrorKind::kShape, "a range from {} to {} in steps of 0 has no length", start.ToString(),
         limit.ToString());
  }
  const bool rises = delta.constant() > 0;
  const Dim& low = rises ? start : limit;
  const Dim& high = rises ? limit : start;
  if (!low.is_constant() || !high.is_constant()) {
    return Max(FloorDiv(high - low - 1, rises ? delta : delta * -1) + 1, 0);
  }
  if (high.constant() <= low.constant()) return 0;
  const auto distance = Minus<uint64_t>(high.constant(), low.constant());
  const uint64_t length = (distance - 1) / static_cast<uint64_t>(Magnitude(delta.constant())) + 1;
  return CheckedLength(static_cast<double>(length));
}

}  // namespace

void ConstantOfShape::Describe(AttributeVisitor& attributes) {
  attributes("value", value);
  Require(value.size() == 1, "the value must have one element, not {}", value.size());
}

TensorType ConstantOfShape::Infer(Types in) const {
  TensorType result{value.element(), IntegerList(in[0], "the shape")};
  if (!result.shape) return result;
  for (Dim& size : *result.shape) size = AsSize(size, "the shape");
  const std::optional<int64_t> length = ContentsLength(result);
  return length ? WithContents(std::move(result), Dims(*length, value.IntegerAt(0))) : result;
}

void ConstantOfShape::Evaluate(Tensors /*in*/, Tensor& out) const {
  StridedReader(Convert(value, out.element()), {out.size()}, {0}).ReadInto(out);
}

TensorType Range::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers);
  for (const TensorType& operand : in) {
    RequireSameElement(in[0], operand);
    RequireOneElement(operand, "each operand");
  }
  return {in[0].element, Dims{IsFloat(in[0].element) ? FloatRangeLength(in) : IntegerRangeLength(in)}};
}

void Range::Evaluate(Tensors in, Tensor& out) const {
  WithWideType(out.element(), [&]<typename T>(T) {
    const T start = Wide<T>(in[0])[0];
    const T delta = Wide<T>(in[2])[0];
    const Scratch<T> y(out.shape());
    for (int64_t i = 0; i < out.size(); ++i) y[i] = Plus(start, Times(static_cast<T>(i), delta));
    y.RoundInto(out);
  });
}

void EyeLike::Describe(AttributeVisitor& attributes) {
  attributes("dtype", dtype);
  attributes("k", k);
}

TensorType EyeLike::Infer(Types in) const {
  RequireRank(in[0], 2, "the operand");
  return {dtype.value_or(in[0].element), in[0].shape};
}

void EyeLike::Evaluate(Tensors /*in*/, Tensor& out) const {
  if (out.size() == 0) return;
  const Tensor one = Tensor::Filled(out.element(), {}, 1);
  const int64_t columns = out.shape()[1];
  for (int64_t row = 0; row < out.shape()[0]; ++row) {
    if (k >= -row && k < columns - row) CopyElements(one, 0, out, row * columns + row + k, 1);
  }
}

void AddGeneratorOps(OpList& list) { list.Add<ConstantOfShape, Range, EyeLike>(); }

}  // namespace tensorsan
