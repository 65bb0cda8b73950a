#include "ops/integer_product.h"

#include "ops/matmul.h"
#include "ops/quantized_products.h"
#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

using enum ElementType;

std::vector<TensorType> AsFloats(Types in) { return {{kF32, in[0].shape}, {kF32, in[1].shape}}; }

TensorType ProductType(Types in, const TensorType& floats, const Dim& channels, bool gives_sums) {
  for (const size_t codes : {kCodesOperand, kWeightsOperand})
    Require(in[codes].element == kI8 || in[codes].element == kU8, "the codes must be int8 or uint8");
  RequireSameElement(in[kCodesOperand], in[kDataZeroOperand]);
  RequireSameElement(in[kWeightsOperand], in[kWeightZeroOperand]);
  for (const size_t factor : {kBiasOperand, kDataScaleOperand, kWeightScaleOperand}) {
    RequireSameElement(floats, in[factor]);
    Require(!gives_sums || !in[factor], "sums take no scale and no bias");
  }
  RequireShape(in[kBiasOperand], {channels}, "the bias");
  RequireOneElement(in[kDataScaleOperand], "the data's scale");
  RequireOneElement(in[kDataZeroOperand], "the data's zero point");
  for (const size_t own : {kWeightScaleOperand, kWeightZeroOperand}) {
    if (in[own] && Product(in[own].dims()) != 1)
      RequireShape(in[own], {channels}, "a parameter of the weights");
  }
  return {gives_sums ? kI32 : kF32, floats.shape};
}

template <typename Summing>
void EvaluateProduct(const Summing& op, Tensors in, const Tensor& weights, int64_t channel_axis,
                     Tensor& out) {
  Tensor sums = out.element() == kI32 ? out : Tensor::Zeros(kI32, out.shape());
  op.Evaluate(std::vector{in[kCodesOperand], weights, in[kDataZeroOperand], in[kWeightZeroOperand]}, sums);
  if (out.element() == kI32 || out.size() == 0) return;
  const auto [outer, channels, inner] = SplitAround(out.shape(), channel_axis);
  const auto parameter = [&](size_t operand, int64_t channel, double absent) {
    return in[operand] ? in[operand].FloatAt(channel % in[operand].size()) : absent;
  };
  const Scratch<double> y(out.shape());
  const std::span<const int32_t> x = sums.values<int32_t>();
  for (int64_t line = 0; line < outer * channels; ++line) {
    const double scale = parameter(kDataScaleOperand, 0, 1) * parameter(kWeightScaleOperand, line, 1);
    const double bias = parameter(kBiasOperand, line, 0);
    for (int64_t i = line * inner; i < (line + 1) * inner; ++i) y[i] = x[i] * scale + bias;
  }
  y.RoundInto(out);
}

}  // namespace

void CodeAttributes::Describe(AttributeVisitor& attributes) {
  attributes("scale", scale);
  attributes("zero", zero);
  attributes("codes", codes);
  Require(codes == kI8 || codes == kU8, "the codes must be int8 or uint8, not {}", codes);
  Require(zero >= LowestOf<int64_t>(codes) && zero <= HighestOf<int64_t>(codes), "{} is no code", zero);
  Require(scale >= 1e-30F && scale <= 1e30F, "the scale {} is out of range", scale);
}

TensorType Encode::Infer(Types in) const {
  RequireSameElement({kF32}, in[0]);
  return {codes, in[0].shape};
}

void Encode::Evaluate(Tensors in, Tensor& out) const {
  QuantizeLinear().Evaluate(std::vector{in[0], ScaleTensor(), ZeroTensor()}, out);
}

TensorType Decode::Infer(Types in) const {
  RequireSameElement({codes}, in[0]);
  return {kF32, in[0].shape};
}

void Decode::Evaluate(Tensors in, Tensor& out) const {
  DequantizeLinear().Evaluate(std::vector{in[0], ScaleTensor(), ZeroTensor()}, out);
}

void IntegerMatMul::Describe(AttributeVisitor& attributes) {
  attributes("transpose_b", transpose_b);
  attributes("gives_sums", gives_sums);
}

TensorType IntegerMatMul::Infer(Types in) const {
  RequireRank(in[kWeightsOperand], 2, "the weights");
  const TensorType floats = MatMul{transpose_b}.Infer(AsFloats(in));
  return ProductType(in, floats, floats.dim(-1), gives_sums);
}

void IntegerMatMul::Evaluate(Tensors in, Tensor& out) const {
  const Tensor& weights = in[kWeightsOperand];
  EvaluateProduct(MatMulInteger(), in, transpose_b ? Transposed(weights, {1, 0}, weights.element()) : weights,
                  -1, out);
}

double IntegerMatMul::Flops(Types in, const TensorType& out) const { return MatMul().Flops(in, out); }

void IntegerConv::Describe(AttributeVisitor& attributes) {
  Conv::Describe(attributes);
  attributes("gives_sums", gives_sums);
}

TensorType IntegerConv::Infer(Types in) const {
  const TensorType floats = Conv::Infer(AsFloats(in));
  return ProductType(in, floats, in[kWeightsOperand].dim(0), gives_sums);
}

void IntegerConv::Evaluate(Tensors in, Tensor& out) const {
  EvaluateProduct(ConvInteger{static_cast<const Conv&>(*this)}, in, in[kWeightsOperand],
                  channels_last ? -1 : 1, out);
}

void AddIntegerProductOps(OpList& list) {
  const size_t first = list.definitions.size();
  list.Add<Encode, Decode, IntegerMatMul, IntegerConv>();
  for (OpDefinition& definition : std::span(list.definitions).subspan(first)) definition.standard = false;
}

}  // namespace tensorsan
