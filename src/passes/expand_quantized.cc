#include "passes/expand_quantized.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/evaluator.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantized_products.h"
#include "ops/strided.h"

// Hides no fault: the quantiser that ends an expansion clips just where the node did.
namespace tensorsan {
namespace {

using enum ElementType;

bool IsConstantOrOmitted(const Value* value) { return value == nullptr || value->type.constant; }

std::vector<Tensor> ConstantsOf(const Values& values) {
  std::vector<Tensor> tensors;
  for (const Value* value : values) tensors.push_back(value != nullptr ? value->type.constant : Tensor());
  return tensors;
}

// The exact plan folds no constants, and a kernel needs its parameters to be known.
Value* MakeFolded(Patch& patch, const Op& op, const Values& operands) {
  if (!std::ranges::all_of(operands, IsConstantOrOmitted)) return patch.Make(op, operands);
  return patch.MakeConstant(EvaluateOp(op, ConstantsOf(operands), 1)[0]);
}

Value* AsFloat32(Patch& patch, Value* value) {
  return value->type.element == kF32 ? value : MakeFolded(patch, Cast{kF32}, {value});
}

// Zero if that is not known, or if it is no scalar or list.
int64_t LengthOf(const Value* parameter) {
  const std::optional<Shape> shape = parameter->type.StaticShape();
  const int64_t length = shape ? ElementCount(*shape) : 0;
  return length == 1 || (length > 1 && shape->size() == 1) ? length : 0;
}

// Whether the scale and the zero point at `position` can be those of a DequantizeLinear.
bool AreLists(const Node& node, size_t position) {
  const int64_t scales = LengthOf(node.operand(position));
  const int64_t zero_points = LengthOf(node.operand(position + 1));
  return IsFloat(node.operand(position)->type.element) && scales > 0 && zero_points > 0 &&
         (scales == zero_points || std::min(scales, zero_points) == 1);
}

// Of the codes, the scale and the zero point that start at `position`.
Value* Dequantize(Patch& patch, const Node& node, size_t position, int64_t axis) {
  Value* codes = node.operand(position);
  Values operands = {codes, AsFloat32(patch, node.operand(position + 1)), node.operand(position + 2)};
  const int64_t length = std::max(LengthOf(operands[1]), LengthOf(operands[2]));
  for (Value*& parameter : std::span(operands).subspan(1)) {
    if (LengthOf(parameter) != length)
      parameter = MakeFolded(patch, Expand{}, {parameter, patch.MakeIntegers({length})});
  }
  DequantizeLinear dequantize;
  if (length > 1) dequantize.axis = axis < 0 && codes->type.shape ? axis + codes->type.rank() : axis;
  return patch.Make(dequantize, operands);
}

bool ExpandQLinear(Graph& graph, Node& node) {
  if (!node.IsOneOf<QLinearMatMul, QLinearConv>()) return false;
  // A node whose operands cannot fit must go on failing as itself.
  if (!node.result()->type && node.operand(0)->type.shape && node.operand(3)->type.shape) return false;
  if (!AreLists(node, 1) || !AreLists(node, 4) || !AreLists(node, 6)) return false;
  const auto* conv = node.As<QLinearConv>();
  if (conv != nullptr && LengthOf(node.operand(1)) != 1) return false;
  Patch patch(graph, node);
  Values operands = {Dequantize(patch, node, 0, -2), Dequantize(patch, node, 3, conv != nullptr ? 0 : -1)};
  if (Value* bias = node.operand(8)) {
    DequantizeLinear dequantize;
    dequantize.axis = 0;
    Value* scale =
        MakeFolded(patch, Mul{}, {AsFloat32(patch, node.operand(1)), AsFloat32(patch, node.operand(4))});
    operands.push_back(patch.Make(dequantize, {bias, scale}));
  }
  Value* product = patch.Make(conv != nullptr ? Op(conv->conv) : Op(MatMul{}), operands);
  return patch.Commit(
      patch.Make(QuantizeLinear{}, {product, AsFloat32(patch, node.operand(6)), node.operand(7)}));
}

// Exporters write a g_idx even where it changes nothing.
bool ReordersBlocks(const MatMulNBits& op, const Value* g_idx) {
  if (g_idx == nullptr) return false;
  const Tensor& blocks = g_idx->type.constant;
  for (int64_t k = 0; blocks && k < op.K; ++k) {
    if (blocks.IntegerAt(k) != k / op.block_size) return true;
  }
  return !blocks;
}

// Absent if they are not known, or if a run must fail.
Tensor DequantizedWeights(const MatMulNBits& op, const Node& node) {
  Values operands = node.operands();
  operands.resize(5);
  operands[0] = nullptr;
  if (!std::ranges::all_of(operands, IsConstantOrOmitted)) return {};
  try {
    Tensor weights = op.Dequantized(ConstantsOf(operands), kF32, StoppingSink());
    operands[1]->type.constant.ReleasePages();
    return weights;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kFault) throw;
    return {};
  }
}

bool ExpandNBits(Graph& graph, Node& node) {
  const auto* op = node.As<MatMulNBits>();
  if (op == nullptr) return false;
  const ElementType element = node.result()->type.element;
  if (!IsFloat(element) || element == kF64) return false;
  const bool has_kernel = op->bits == 4 && !ReordersBlocks(*op, node.operand(4));
  if (has_kernel && element == kF32 && node.operands().size() <= 4) return false;
  const Tensor weights = has_kernel ? Tensor() : DequantizedWeights(*op, node);
  if (!has_kernel && !weights) return false;

  Patch patch(graph, node);
  Values operands = {AsFloat32(patch, node.operand(0)),
                     has_kernel ? node.operand(1) : patch.MakeConstant(weights)};
  if (has_kernel) operands.push_back(AsFloat32(patch, node.operand(2)));
  if (Value* zero_points = node.operand(3); has_kernel && zero_points != nullptr)
    operands.push_back(zero_points->type.element == kU8 ? zero_points : AsFloat32(patch, zero_points));
  Value* y = patch.Make(has_kernel ? node.op() : Op(MatMul{.transpose_b = true}), operands);
  if (Value* bias = node.operand(5)) y = patch.Make(Add{}, {y, AsFloat32(patch, bias)});
  return patch.Commit(element == kF32 ? y : patch.Make(Cast{element}, {y}));
}

// Packs each column of a matrix into a row of `bytes`, with signed codes moved up by 8. Absent unless all
// fit.
Tensor PackColumns(const Tensor& codes, int64_t bytes) {
  const int shift = IsSignedInteger(codes.element()) ? 8 : 0;
  const auto nibble = [&](char code) { return static_cast<uint8_t>(code + shift); };
  if (!std::ranges::all_of(codes.bytes(), [&](char code) { return nibble(code) < 16; })) return {};
  const int64_t columns = codes.shape()[1];
  Tensor pairs = Tensor::Zeros(kU8, {bytes, columns});
  uint8_t* const out = pairs.mutable_values<uint8_t>().data();
  for (int64_t k = 0; k < codes.shape()[0]; ++k) {
    const char* row = codes.bytes().data() + k * columns;
    for (int64_t n = 0; n < columns; ++n) out[k / 2 * columns + n] |= nibble(row[n]) << (k % 2 * 4);
  }
  return Transposed(pairs, {1, 0}, kU8);
}

// The integer kernels and the lookup of rows take 8-bit weights.
bool WidenCodes(Graph& graph, Node& node) {
  const auto* op = node.As<DequantizeLinear>();
  if (op == nullptr || op->block_size != 0 || !std::ranges::all_of(node.operands(), IsConstantOrOmitted))
    return false;
  const ElementType element = node.operand(0)->type.element;
  if (!IsTiny(element) || !IsInteger(element) || !node.result()->type) return false;
  Patch patch(graph, node);
  Values operands = node.operands();
  for (Value*& operand : operands) {
    if (operand != nullptr && operand->type.element == element)
      operand = MakeFolded(patch, Cast{IsSignedInteger(element) ? kI8 : kU8}, {operand});
  }
  return patch.Commit(patch.Make(*op, operands));
}

// The standard spelling of 4-bit weights.
bool JoinBlocks(Graph& graph, Node& node) {
  const auto* product = node.As<MatMul>();
  if (product == nullptr || product->transpose_b || node.result()->type.element != kF32) return false;
  Node* source = node.operand(1)->ProducerIf<DequantizeLinear>();
  if (source == nullptr || !std::ranges::all_of(source->operands(), IsConstantOrOmitted)) return false;
  const DequantizeLinear& layout = *source->As<DequantizeLinear>();
  const std::vector<Tensor> constants = ConstantsOf(source->operands());
  const Tensor& codes = constants[0];
  const int64_t size = layout.block_size;
  if (size < 16 || (size & (size - 1)) != 0 || codes.rank() != 2 || codes.size() == 0 ||
      ByteWidth(codes.element()) != 1 || !IsInteger(codes.element()) || constants[1].size() == 1 ||
      NormalizeAxis(layout.axis, 2) != 0) {
    return false;
  }
  const MatMulNBits op{.K = codes.shape()[0], .N = codes.shape()[1], .block_size = size};
  const Tensor zeros =
      source->operand(2) != nullptr ? constants[2] : Tensor::Zeros(codes.element(), constants[1].shape());
  const Tensor weights = PackColumns(codes, op.blocks() * size / 2);
  const Tensor zero_points = PackColumns(zeros, CeilDivide(op.blocks(), 2));
  if (!weights || !zero_points) return false;
  Patch patch(graph, node, {source});
  return patch.Commit(patch.Make(
      op, {node.operand(0), patch.MakeConstant(weights),
           patch.MakeConstant(Transposed(constants[1], {1, 0}, kF32)), patch.MakeConstant(zero_points)}));
}

bool HasQLinear(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->IsOneOf<QLinearMatMul, QLinearConv>() ||
           std::ranges::any_of(node->regions(), [](const auto& region) { return HasQLinear(*region); });
  });
}

}  // namespace

void ExpandQuantized(Graph& graph) {
  RewriteEach(graph, [](Graph& own, Node& node) {
    return ExpandQLinear(own, node) || ExpandNBits(own, node) || WidenCodes(own, node) ||
           JoinBlocks(own, node);
  });
}

std::optional<Model> WithQLinearExpanded(const Model& model) {
  if (!HasQLinear(*model.graph)) return std::nullopt;
  Model copy{model.path,    model.format,         model.producer, model.inputs,
             model.outputs, model.graph->Clone(), model.notes};
  if (!RewriteEach(*copy.graph, ExpandQLinear)) return std::nullopt;
  return copy;
}

}  // namespace tensorsan
