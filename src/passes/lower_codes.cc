#include <algorithm>
#include <cmath>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/integer_product.h"
#include "ops/movement.h"
#include "ops/pooling.h"
#include "ops/quantization.h"
#include "passes/match.h"
#include "passes/passes.h"

// Hides no fault: codes hold no NaN, and each Encode that is dropped would have given the codes that it read.
namespace tensorsan {
namespace {

constexpr int kMostMoves = 4;

bool IsEightBit(ElementType type) { return type == ElementType::kU8 || type == ElementType::kI8; }

// The zero point, if it is known and one serves all elements.
std::optional<int64_t> SharedZero(const Value* zero_point) {
  if (zero_point == nullptr) return 0;
  if (zero_point->type.constant.size() == 0) return std::nullopt;
  const std::vector<int64_t> zeros = zero_point->type.constant.Integers();
  return std::ranges::count(zeros, zeros[0]) == std::ssize(zeros) ? std::optional(zeros[0]) : std::nullopt;
}

std::optional<CodeAttributes> CodingOf(const Node& node, const TensorType& floats, const TensorType& codes) {
  const Tensor& scale = node.operand(1)->type.constant;
  const std::optional<int64_t> zero = SharedZero(node.operand(2));
  if (floats.element != ElementType::kF32 || !IsEightBit(codes.element) || !zero) return std::nullopt;
  if (scale.element() != ElementType::kF32 || scale.size() != 1) return std::nullopt;
  const auto factor = static_cast<float>(scale.FloatAt(0));
  if (!std::isgreaterequal(factor, 1e-30F) || factor > 1e30F) return std::nullopt;
  return CodeAttributes{factor, *zero, codes.element};
}

size_t DataOperands(const Node& move) { return move.As<Concat>() != nullptr ? move.operands().size() : 1; }

// Whether a value is decoded codes that have only been moved or selected since. Lists the nodes that did.
bool IsMovedCodes(const Value* value, int moves_left, std::vector<Node*>& moves) {
  Node* node = value->producer();
  if (node == nullptr) return false;
  if (node->As<Decode>() != nullptr) return true;
  const bool only_moves =
      node->op().info().flow == Flow::kView || node->IsOneOf<Transpose, Concat, MaxPool>();
  if (!only_moves || moves_left == 0 || !value->HasOneUse() || node->results().size() != 1) return false;
  for (size_t i = 0; i < DataOperands(*node); ++i) {
    if (!IsMovedCodes(node->operand(i), moves_left - 1, moves)) return false;
  }
  moves.push_back(node);
  return true;
}

// Encoding keeps the order of values, so it may come before those nodes.
Value* EncodeEarly(Patch& patch, const Encode& encode, Value* value) {
  const Node& node = *value->producer();
  if (const auto* decode = node.As<Decode>())
    return encode.operator==(*decode) ? node.operand(0) : patch.Make(encode, {value});
  Values operands = node.operands();
  for (size_t i = 0; i < DataOperands(node); ++i) operands[i] = EncodeEarly(patch, encode, operands[i]);
  return patch.Make(node.op(), operands);
}

bool LowerQuantize(Graph& graph, Node& node) {
  const auto* op = node.As<QuantizeLinear>();
  if (op == nullptr || op->precision.value_or(ElementType::kF32) != ElementType::kF32) return false;
  const std::optional<CodeAttributes> coding = CodingOf(node, node.operand(0)->type, node.result()->type);
  if (!coding) return false;
  std::vector<Node*> moves;
  if (!IsMovedCodes(node.operand(0), kMostMoves, moves)) {
    Patch patch(graph, node);
    return patch.Commit(patch.Make(Encode{*coding}, {node.operand(0)}));
  }
  Patch patch(graph, node, moves);
  return patch.Commit(EncodeEarly(patch, Encode{*coding}, node.operand(0)));
}

// Weights keep their DequantizeLinear, for the products to find.
bool LowerDequantize(Graph& graph, Node& node) {
  if (node.As<DequantizeLinear>() == nullptr || node.operand(0)->type.constant) return false;
  const std::optional<CodeAttributes> coding = CodingOf(node, node.result()->type, node.operand(0)->type);
  if (!coding) return false;
  Patch patch(graph, node);
  return patch.Commit(patch.Make(Decode{*coding}, {node.operand(0)}));
}

// Decodes the rows that are looked up, and not the whole table.
bool GatherCodes(Graph& graph, Node& node) {
  Node* table = node.As<Gather>() != nullptr ? node.operand(0)->ProducerIf<DequantizeLinear>() : nullptr;
  if (table == nullptr || !IsRankedFloat32(node.result())) return false;
  const DequantizeLinear& op = *table->As<DequantizeLinear>();
  const Tensor& codes = table->operand(0)->type.constant;
  const Tensor& scale = table->operand(1)->type.constant;
  const std::optional<int64_t> zero = SharedZero(table->operand(2));
  if (codes.rank() != 2 || !IsEightBit(codes.element()) || NormalizeAxis(node.As<Gather>()->axis, 2) != 0)
    return false;
  if (!zero || scale.element() != ElementType::kF32 || op.block_size != 0) return false;
  Patch patch(graph, node, {table});
  Value* rows = patch.Make(Gather{}, {table->operand(0), node.operand(1)});
  const bool is_per_row = scale.size() > 1 && NormalizeAxis(op.axis, 2) == 0;
  Value* factors =
      patch.MakeConstant(scale.Reshaped(is_per_row ? Shape{scale.size(), 1} : Shape{scale.size()}));
  if (is_per_row) factors = patch.Make(Gather{}, {factors, node.operand(1)});
  return patch.Commit(patch.Make(Mul{}, {patch.Make(Decode{{1, *zero, codes.element()}}, {rows}), factors}));
}

}  // namespace

void LowerCodes(Graph& graph) {
  RewriteEach(graph, [](Graph& part, Node& node) {
    return LowerQuantize(part, node) || LowerDequantize(part, node) || GatherCodes(part, node);
  });
}

}  // namespace tensorsan
