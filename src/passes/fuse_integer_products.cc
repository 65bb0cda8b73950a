#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/integer_product.h"
#include "ops/matmul.h"
#include "ops/quantized_products.h"
#include "passes/match.h"
#include "passes/passes.h"

// Hides no fault: the sums are exact, and scaling them overflows where summing the scaled terms would.
namespace tensorsan {
namespace {

using enum ElementType;

// With fewer outputs in a group, most lanes of the integer kernel would be idle.
constexpr int64_t kLeastOutputsPerGroup = 4;

bool IsCodes(const Value* value) {
  return value->type.shape && (value->type.element == kU8 || value->type.element == kI8);
}

// An omitted one passes.
bool IsSingle(const Value* value) {
  return value == nullptr ||
         (value->type.shape && value->type.rank() <= 1 && Product(value->type.dims()) == 1);
}

bool IsPerChannel(const Value* value, int64_t channels) {
  return IsSingle(value) || value->type.shape == Dims{channels};
}

// The number of channels, or zero if the kernel does not take these weights.
int64_t ChannelsOf(const Value* weights, bool is_matrix, int64_t channel_axis) {
  const Tensor& codes = weights->type.constant;
  const bool has_rank = is_matrix ? codes.rank() == 2 : codes.rank() == 3 || codes.rank() == 4;
  if (!IsCodes(weights) || !has_rank || codes.size() == 0) return 0;
  const int64_t channels = codes.shape()[channel_axis];
  return codes.size() / channels <= kMostIntegerTerms ? channels : 0;
}

// Fills in all the operands but the bias, if both factors are dequantised codes.
bool TakeFactors(Patch& patch, const Node& node, int64_t channel_axis, Values& operands) {
  const Node& data = *node.operand(0)->producer();
  const Node& weights = *node.operand(1)->producer();
  const DequantizeLinear& op = *weights.As<DequantizeLinear>();
  const int64_t channels = ChannelsOf(weights.operand(0), node.As<Conv>() == nullptr, channel_axis);
  Value* scale = weights.operand(1);
  if (channels == 0 || !IsCodes(data.operand(0)) || scale->type.element != kF32) return false;
  if (!IsPerChannel(scale, channels) || !IsPerChannel(weights.operand(2), channels)) return false;
  if (!IsSingle(scale) &&
      (op.block_size != 0 || NormalizeAxis(op.axis, weights.result()->type.rank()) != channel_axis))
    return false;
  operands = {data.operand(0), weights.operand(0), nullptr, data.operand(1), data.operand(2),
              scale,           weights.operand(2)};
  if (const auto* decode = data.As<Decode>()) {
    operands[kDataScaleOperand] = patch.MakeConstant(decode->ScaleTensor());
    operands[kDataZeroOperand] = patch.MakeConstant(decode->ZeroTensor());
  }
  return operands[kDataScaleOperand]->type.element == kF32 && IsSingle(operands[kDataScaleOperand]) &&
         IsSingle(operands[kDataZeroOperand]);
}

bool SuitsGroups(const Conv& conv, const Tensor& weights) {
  const int64_t outputs = weights.shape()[0] / conv.group;
  const bool is_depthwise = outputs == 1 && weights.shape()[1] == 1;
  return conv.group == 1 || outputs >= kLeastOutputsPerGroup ||
         (is_depthwise && weights.size() / conv.group <= kMostDepthwiseTaps);
}

// A Gemm's C becomes the bias if it can.
Value* WithAddend(Patch& patch, const IntegerMatMul& op, Values operands, Value* addend, const Dims& dims) {
  if (addend != nullptr && !BroadcastsInto(addend, dims)) return nullptr;
  const bool is_bias = addend == nullptr || addend->type.shape == Dims{dims.back()};
  if (is_bias) operands[kBiasOperand] = addend;
  Value* product = patch.Make(op, operands);
  return is_bias ? product : patch.Make(Add{}, {product, addend});
}

bool FuseDequantized(Graph& graph, Node& node) {
  if (!node.IsOneOf<MatMul, Gemm, Conv>() || !IsRankedFloat32(node.result())) return false;
  Node* data = node.operand(0)->producer();
  Node* weights = node.operand(1)->ProducerIf<DequantizeLinear>();
  if (data == nullptr || !data->IsOneOf<Decode, DequantizeLinear>() || weights == nullptr) return false;
  Patch patch(graph, node, {data, weights});
  Values operands;
  if (const auto* conv = node.As<Conv>()) {
    if (!TakeFactors(patch, node, 0, operands) ||
        !SuitsGroups(*conv, operands[kWeightsOperand]->type.constant))
      return false;
    operands[kBiasOperand] = node.operand(2);
    return patch.Commit(patch.Make(IntegerConv{*conv}, operands));
  }
  const auto* gemm = node.As<Gemm>();
  if (gemm != nullptr && (gemm->transA || gemm->alpha != 1 || gemm->beta != 1)) return false;
  const IntegerMatMul op{gemm != nullptr ? gemm->transB : node.As<MatMul>()->transpose_b};
  if (!TakeFactors(patch, node, op.transpose_b ? 0 : 1, operands)) return false;
  Value* result = WithAddend(patch, op, operands, node.operand(2), node.result()->type.dims());
  return result != nullptr && patch.Commit(result);
}

bool LowerSums(Graph& graph, Node& node) {
  if (!node.IsOneOf<MatMulInteger, ConvInteger>() || !node.result()->type.shape) return false;
  const auto* conv = node.As<ConvInteger>();
  const int64_t channels = ChannelsOf(node.operand(1), conv == nullptr, conv == nullptr ? 1 : 0);
  if (channels == 0 || !IsSingle(node.operand(2)) || !IsPerChannel(node.operand(3), channels)) return false;
  Patch patch(graph, node);
  const Op op = conv != nullptr ? Op(IntegerConv{conv->conv, true}) : Op(IntegerMatMul{.gives_sums = true});
  return patch.Commit(patch.Make(
      op, {node.operand(0), node.operand(1), nullptr, nullptr, node.operand(2), nullptr, node.operand(3)}));
}

// A product that nothing else reads, and that has no bias yet.
Node* SoleProduct(const Value* value) {
  Node* node = value->HasOneUse() && value->type.shape ? value->producer() : nullptr;
  const bool is_product = node != nullptr && node->IsOneOf<IntegerMatMul, IntegerConv>();
  return is_product && node->operand(kBiasOperand) == nullptr ? node : nullptr;
}

Values AllOperands(const Node& product) {
  Values operands = product.operands();
  operands.resize(kIntegerOperands);
  return operands;
}

// Two factors that a run computes have no integer kernel, and the float one is the next best.
Value* InFloats(Patch& patch, const Node& product) {
  Values factors;
  for (size_t i = 0; i < 2; ++i) {
    factors.push_back(patch.Make(Cast{kF32}, {product.operand(i)}));
    if (Value* zero = product.operand(i + 2))
      factors[i] = patch.Make(Sub{}, {factors[i], patch.Make(Cast{kF32}, {zero})});
  }
  return patch.Make(MatMul{}, factors);
}

bool AbsorbCast(Graph& graph, Node& node) {
  if (node.As<Cast>() == nullptr || !IsRankedFloat32(node.result())) return false;
  if (Node* sums = SoleProducer<MatMulInteger>(node.operand(0))) {
    if (!IsSingle(sums->operand(2)) || !IsSingle(sums->operand(3))) return false;
    Patch patch(graph, node, {sums});
    return patch.Commit(InFloats(patch, *sums));
  }
  Node* sums = SoleProduct(node.operand(0));
  if (sums == nullptr || sums->result()->type.element != kI32) return false;
  Patch patch(graph, node, {sums});
  const auto* conv = sums->As<IntegerConv>();
  const Op op = conv != nullptr ? Op(IntegerConv{static_cast<const Conv&>(*conv), false})
                                : Op(IntegerMatMul{sums->As<IntegerMatMul>()->transpose_b});
  return patch.Commit(patch.Make(op, sums->operands()));
}

// Whether broadcasting gives the value to each channel of the product.
bool IsRowOf(const Node& product, const Value* value) {
  return product.As<IntegerMatMul>() != nullptr &&
         value->type.shape == Dims{product.result()->type.dim(-1)} && value->type.dim(0).is_constant();
}

bool AbsorbScale(Graph& graph, Node& node) {
  if (node.As<Mul>() == nullptr || !IsRankedFloat32(node.result())) return false;
  for (const auto& [value, factor] : BothOrders(node)) {
    Node* product = SoleProduct(value);
    if (product == nullptr || (!IsSingle(factor) && !IsRowOf(*product, factor))) continue;
    Values operands = AllOperands(*product);
    if (operands[kDataScaleOperand] != nullptr || operands[kWeightScaleOperand] != nullptr) continue;
    operands[kWeightScaleOperand] = factor;
    if (const Node* both = SoleProducer<Mul>(factor)) {
      const size_t single = IsSingle(both->operand(0)) ? 0 : 1;
      if (IsSingle(both->operand(single))) {
        operands[kDataScaleOperand] = both->operand(single);
        operands[kWeightScaleOperand] = both->operand(1 - single);
      }
    }
    Patch patch(graph, node, {product});
    return patch.Commit(patch.Make(product->op(), operands));
  }
  return false;
}

bool AbsorbBias(Graph& graph, Node& node) {
  if (node.As<Add>() == nullptr || !IsRankedFloat32(node.result())) return false;
  for (const auto& [value, addend] : BothOrders(node)) {
    Node* product = SoleProduct(value);
    if (product == nullptr || !IsRowOf(*product, addend)) continue;
    Values operands = AllOperands(*product);
    operands[kBiasOperand] = addend;
    Patch patch(graph, node, {product});
    return patch.Commit(patch.Make(product->op(), operands));
  }
  return false;
}

}  // namespace

void FuseIntegerProducts(Graph& graph) {
  bool has_float_weights = false;
  RewriteEach(graph, [&](Graph& part, Node& node) {
    has_float_weights |= node.As<DequantizeLinear>() != nullptr && node.operand(0)->type.constant;
    return FuseDequantized(part, node) || LowerSums(part, node) || AbsorbCast(part, node) ||
           AbsorbScale(part, node) || AbsorbBias(part, node);
  });
  if (has_float_weights) FoldConstants(graph);  // Those that no integer product took.
}

}  // namespace tensorsan
