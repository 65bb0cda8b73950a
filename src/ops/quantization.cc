#include "ops/quantization.h"

#include <cmath>
#include <set>

#include "base/arithmetic.h"
#include "base/float_flags.h"
#include "ops/rules.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

// Zero, and one or two levels of a mask that set the scale.
constexpr size_t kMostCodesOfACollapse = 3;

// ONNX writes 0 for a type that is not chosen.
void VisitOptionalType(AttributeVisitor& attributes, std::string_view name,
                       std::optional<ElementType>& type) {
  auto number = static_cast<int64_t>(type.value_or(ElementType::kUnknown));
  attributes(name, number);
  if (number == 0) return;
  type = ElementTypeNumbered(number);
  if (!type)
    Fail(ErrorKind::kUnsupported, "the attribute '{}' names the unsupported element type {}", name, number);
}

bool AreCodes(ElementType type) { return IsInteger(type) || (IsTiny(type) && type != ElementType::kF8E8M0); }

void CheckParameters(const QuantizationAttributes& layout, Types in) {
  const TensorType& scale = in[1];
  if (scale.element != ElementType::kF8E8M0) RequireElement(scale, Accepts::kNumbers, "the scale");
  if (!Conflict(Product(scale.dims()), 1)) {
    if (scale.StaticShape()) RequireOneElement(in[2], "the zero point");
    return;
  }
  Dims dims = {in[0].dim(layout.axis)};
  if (layout.block_size > 0) {
    dims = in[0].dims();
    dims[NormalizeAxis(layout.axis, in[0].rank())] = CeilDiv(in[0].dim(layout.axis), layout.block_size);
  }
  RequireShape(scale, dims, "the scale");
  RequireShape(in[2], dims, "the zero point");
}

// Calls `visit(element, parameter)` with each element's position, and that of its scale and zero point.
template <typename Visit>
void ForEachElement(const QuantizationAttributes& layout, Tensors in, Visit visit) {
  if (in[0].size() == 0) return;
  const bool shared = in[1].size() == 1;
  const auto [outer, extent, inner] =
      shared ? AxisSplit{1, 1, in[0].size()} : SplitAround(in[0].shape(), layout.axis);
  const int64_t block = shared ? 0 : layout.block_size;
  for (int64_t row = 0; row < outer * extent; ++row) {
    const int64_t along = row % extent;
    const int64_t first =
        block == 0 ? along : (row / extent * CeilDivide(extent, block) + along / block) * inner;
    for (int64_t i = 0; i < inner; ++i) visit(row * inner + i, block == 0 ? first : first + i);
  }
}

// The ends of a type of codes. Quantisers drop a Relu or a Relu6 whose bounds are those ends.
struct CodeRange {
  explicit CodeRange(ElementType codes)
      : lowest(IsFloat(codes) ? -LargestFinite(codes) : static_cast<double>(LowestOf<int64_t>(codes))),
        highest(LargestFinite(codes)),
        slack(IsFloat(codes) ? highest / 3 : 1) {}

  double Unrounded(double x, double scale, double zero) const {
    const double code = x / scale + zero;
    if (zero != lowest) return code;
    const bool is_relu6 = std::abs((highest - zero) * scale - 6) < scale;
    return Larger(is_relu6 ? Smaller(code, highest) : code, lowest);
  }

  double lowest;
  double highest;
  double slack;  // Clipping by this much is rounding. Scales that are powers of two clip floats by design.
};

}  // namespace

void QuantizationAttributes::Describe(AttributeVisitor& attributes) {
  attributes("axis", axis);
  attributes("block_size", block_size);
  VisitOptionalType(attributes, "output_dtype", output_dtype);
  Require(block_size >= 0 && block_size <= INT32_MAX, "the block size {} is out of range", block_size);
}

void QuantizeLinear::Describe(AttributeVisitor& attributes) {
  QuantizationAttributes::Describe(attributes);
  VisitOptionalType(attributes, "precision", precision);
  attributes("saturate", saturate);
}

TensorType QuantizeLinear::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers, "the data");
  CheckParameters(*this, in);
  TensorType result{output_dtype.value_or(in[2] ? in[2].element : ElementType::kU8), in[0].shape};
  RequireSameElement(result, in[2]);
  Require(AreCodes(result.element) && ByteWidth(result.element) <= 4, "cannot quantize to {}",
          result.element);
  return result;
}

void QuantizeLinear::Evaluate(Tensors in, Tensor& out) const {
  const Wide<double> x(in[0]);
  const Wide<double> scale(in[1]);
  const Wide<double> zero_point(in[2]);
  // The quotient's own rounding decides ties. One too large for its type would saturate anyway.
  const ElementType division = precision.value_or(in[1].element());
  const ElementType rounded = IsFloat(division) && !IsTiny(division) ? division : ElementType::kF64;
  const double largest = LargestFinite(rounded);
  const Scratch<double> y(out.shape());
  ForEachElement(*this, in, [&](int64_t i, int64_t own) {
    y[i] = Smaller(Larger(x[i] / scale[own], -largest), largest);
  });
  const Wide<double> quotient(Convert(y.tensor(), rounded));

  const CodeRange range(out.element());
  const bool has_float_codes = IsFloat(out.element());
  ForEachElement(*this, in, [&](int64_t i, int64_t own) {
    const double zero = zero_point.empty() ? 0 : zero_point[own];
    if (has_float_codes) {
      y[i] = zero == 0 ? quotient[i] : quotient[i] + zero;  // The sum would lose the sign of a zero.
      return;
    }
    const double code = std::nearbyint(quotient[i]) + zero;
    if (std::isnan(code)) RaiseFaultFlags(FE_INVALID);
    y[i] = std::isnan(code) ? range.lowest : std::clamp(code, range.lowest, range.highest);
  });
  ConvertInto(y.tensor(), out, {.saturate = saturate});
  if (const Loss loss = LossOf(in, out); !loss.clipped.empty() || !loss.collapsed.empty())
    RaiseFaultFlags(FE_OVERFLOW);
}

QuantizeLinear::Loss QuantizeLinear::LossOf(Tensors in, const Tensor& codes) const {
  const Wide<double> x(in[0]);
  const Wide<double> scale(in[1]);
  const Wide<double> zero_point(in[2]);
  const CodeRange range(codes.element());
  Loss loss{.ideal = Convert(codes, ElementType::kF64)};
  const std::span<double> ideal = loss.ideal.mutable_values<double>();
  std::set<double> codes_in_use;
  std::vector<double> unrounded;
  double squares = 0;
  double clipped_squares = 0;
  ForEachElement(*this, in, [&](int64_t i, int64_t own) {
    const double zero = zero_point.empty() ? 0 : zero_point[own];
    const double code = range.Unrounded(x[i], scale[own], zero);
    if (std::isnan(code) || std::isinf(x[i]) || !std::isfinite(ideal[i])) return;
    if (codes_in_use.size() <= kMostCodesOfACollapse) codes_in_use.insert(ideal[i]);
    if (x[i] < 0 && zero == range.lowest) return;
    squares += (ideal[i] - zero) * (ideal[i] - zero);
    if (code < range.lowest - range.slack || code > range.highest + range.slack) {
      loss.clipped.push_back(i);
      clipped_squares += (code - ideal[i]) * (code - ideal[i]);
      ideal[i] = code;
    } else if (ideal[i] == zero && x[i] != 0 && codes_in_use.size() <= kMostCodesOfACollapse) {
      loss.collapsed.push_back(i);
      unrounded.push_back(code);
    }
  });
  // Three codes are most of what two bits have.
  const size_t most_codes = BitWidth(codes.element()) == 2 ? 1 : kMostCodesOfACollapse;
  if (codes_in_use.size() > most_codes || loss.collapsed.size() < kMostCodesOfACollapse)
    loss.collapsed.clear();
  for (size_t i = 0; i < loss.collapsed.size(); ++i) ideal[loss.collapsed[i]] = unrounded[i];
  loss.clipped_share = std::sqrt(clipped_squares / std::max(squares, 1.0));
  return loss;
}

Tensor QuantizeLinear::Unrounded(Tensors in, ElementType codes) const {
  const Wide<double> x(in[0]);
  const Wide<double> scale(in[1]);
  const Wide<double> zero_point(in[2]);
  const CodeRange range(codes);
  const Scratch<double> y(in[0].shape());
  ForEachElement(*this, in, [&](int64_t i, int64_t own) {
    y[i] = range.Unrounded(x[i], scale[own], zero_point.empty() ? 0 : zero_point[own]);
  });
  return y.tensor();
}

TensorType DequantizeLinear::Infer(Types in) const {
  if (!IsTiny(in[0].element)) RequireElement(in[0], Accepts::kIntegers, "the codes");
  RequireSameElement(in[0], in[2]);
  CheckParameters(*this, in);
  TensorType result{output_dtype.value_or(in[1].element), in[0].shape};
  RequireElement(result, Accepts::kFloats, "the result");
  return result;
}

void DequantizeLinear::Evaluate(Tensors in, Tensor& out) const {
  const Wide<double> codes(in[0]);
  const Wide<double> scale(in[1]);
  const Wide<double> zero_point(in[2]);
  const Scratch<double> y(out.shape());
  ForEachElement(*this, in, [&](int64_t i, int64_t own) {
    y[i] = (codes[i] - (zero_point.empty() ? 0 : zero_point[own])) * scale[own];
  });
  y.RoundInto(out);
}

void AddQuantizationOps(OpList& list) { list.Add<QuantizeLinear, DequantizeLinear>(); }

}  // namespace tensorsan
