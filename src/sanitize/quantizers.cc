#include "sanitize/quantizers.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "ops/cast.h"
#include "ops/quantized_products.h"
#include "ops/wide.h"
#include "sanitize/explain.h"

namespace tensorsan {
namespace {

// Any calibration leaves a few outliers of other data beyond its range. That is the price of quantising, as
// rounding is, while they are few, lie within one more width of the range, and weigh little in the tensor.
bool ClipsOnlyOutliers(const QuantizeLinear::Loss& loss, const Tensor& codes) {
  constexpr int64_t kElementsPerOutlier = 100;
  constexpr double kMostShare = 0.05;
  const double width = IsFloat(codes.element()) ? 2 * LargestFinite(codes.element())
                                                : std::ldexp(1, BitWidth(codes.element()));
  const auto is_near = [&](int64_t i) { return std::abs(loss.ideal.FloatAt(i) - codes.FloatAt(i)) < width; };
  return std::ssize(loss.clipped) <= CeilDivide(codes.size(), kElementsPerOutlier) &&
         loss.clipped_share <= kMostShare && std::ranges::all_of(loss.clipped, is_near);
}

// A run of either quantiser, or of a cast to a tiny float, as one of QuantizeLinear.
struct Quantizer {
  QuantizeLinear op;
  std::vector<Tensor> operands;
};

std::optional<Quantizer> QuantizerOf(const Execution& run) {
  if (const auto* op = run.node.As<QuantizeLinear>()) return Quantizer{*op, run.operands};
  if (run.node.IsOneOf<Cast, CastLike>()) {
    const ElementType to = run.results[0].element();
    if (!IsTiny(to) || !IsFloat(to) || to == ElementType::kF8E8M0) return std::nullopt;
    return Quantizer{{}, {run.operands[0], Tensor::Scalar(1.0F)}};
  }
  if (run.node.As<DynamicQuantizeLinear>() == nullptr) return std::nullopt;
  std::vector<Tensor> operands = DynamicQuantizeLinear::StaticOperands(run.operands[0]);
  if (!std::isfinite(operands[1].FloatAt(0))) return std::nullopt;
  return Quantizer{{}, std::move(operands)};
}

// Dequantising is linear, so it extends to codes that are not integers.
Tensor DequantizeShadow(const Execution& run, const Tensor& codes) {
  const Tensor ones = Tensor::Filled(run.operands[0].element(), codes.shape(), 1);
  const Wide<double> step(run.Rerun({ones, run.operands[1]})[0]);
  const Wide<double> ideal(codes);
  const Wide<double> actual(run.operands[0]);
  Tensor result = Convert(run.results[0], ElementType::kF64).Clone();
  const std::span<double> out = result.mutable_values<double>();
  for (size_t i = 0; i < out.size(); ++i) out[i] += (ideal[i] - actual[i]) * step[i];
  return result;
}

// The codes move by just as much as the data. Rounded, the least change would flip codes, and so grow to the
// size of all the model's quantisation noise. Nor may a later quantiser with the same range clip it back.
Tensor QuantizeShadow(const Execution& run, Quantizer quantizer, const Tensor& data) {
  const ElementType element = run.results[0].element();
  const Wide<double> actual(quantizer.op.Unrounded(quantizer.operands, element));
  quantizer.operands[0] = data;
  const Wide<double> ideal(quantizer.op.Unrounded(quantizer.operands, element));
  const double highest = LargestFinite(element);
  const double lowest = IsFloat(element) ? -highest : static_cast<double>(LowestOf<int64_t>(element));
  Tensor result = Convert(run.results[0], ElementType::kF64);
  const std::span<double> codes = result.mutable_values<double>();
  for (size_t i = 0; i < codes.size(); ++i) {
    if (!std::isfinite(ideal[i]) || ideal[i] == actual[i]) continue;
    if (actual[i] >= lowest - 1 && actual[i] <= highest + 1) {
      codes[i] += ideal[i] - actual[i];
    } else {
      codes[i] = std::clamp(ideal[i], lowest, highest);  // This clip is the node's own fault.
    }
  }
  return result;
}

}  // namespace

bool OpenSaturation(const Trial& trial, const Execution& run, Traced& result) {
  const std::optional<Quantizer> quantizer = QuantizerOf(run);
  if (!quantizer) return false;
  const QuantizeLinear::Loss loss = quantizer->op.LossOf(quantizer->operands, result.value);
  const Shape& shape = result.value.shape();
  const Mask clipped =
      ClipsOnlyOutliers(loss, result.value) ? Mask() : Mask::Of(shape, loss.clipped) - result.Spoiled();
  const Mask collapsed = Mask::Of(shape, loss.collapsed) - result.Spoiled();
  if (!clipped && !collapsed) return true;
  const auto fault = trial.ledger.Open(*run.node.origins.front(), FindingKind::kSaturation, [&] {
    Finding finding = ExplainSaturation(run, collapsed ? collapsed : clipped, !!collapsed);
    if (run.node.As<DynamicQuantizeLinear>() != nullptr)
      finding.help =
          "its largest value sets the scale: keep masks and outliers out of it, or leave it in float";
    if (run.node.IsOneOf<Cast, CastLike>()) finding.help = "scale the values into the type's range first";
    return finding;
  });
  const Mask lost = Mask::OfInfinity(loss.ideal);  // The scale is zero.
  result.Add({.fault = fault, .spoiled = lost, .shadow = Overwritten(loss.ideal, lost, result.value)});
  return true;
}

Tensor UnboundedSums(const Execution& run, const std::vector<Tensor>& operands) {
  if (!run.node.IsOneOf<MatMulInteger, ConvInteger>()) return {};
  Tensor sums = Tensor::Zeros(ElementType::kI64, run.results[0].shape());
  run.node.op().Evaluate(operands, {&sums, 1}, StoppingSink());
  return sums;
}

std::optional<std::vector<Tensor>> QuantizedShadows(const Execution& run,
                                                    const std::vector<Tensor>& shadows) {
  if (shadows.empty()) return std::nullopt;
  std::vector<Tensor> operands = run.operands;
  for (size_t i = 0; i < shadows.size(); ++i) {
    if (shadows[i]) operands[i] = shadows[i];
  }
  if (const Tensor sums = UnboundedSums(run, operands)) return std::vector{sums};
  if (!shadows[0]) return std::nullopt;
  std::vector<Tensor> results = run.results;
  if (run.node.As<DequantizeLinear>() != nullptr) {
    results[0] = DequantizeShadow(run, shadows[0]);
  } else if (std::optional<Quantizer> quantizer = QuantizerOf(run)) {
    results[0] = QuantizeShadow(run, *std::move(quantizer), shadows[0]);
  } else {
    return std::nullopt;
  }
  return results;
}

}  // namespace tensorsan
