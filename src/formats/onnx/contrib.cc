#include "formats/onnx/contrib.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "formats/onnx/classical.h"
#include "ops/registry.h"
#include "tensor/convert.h"

// The operands' order is that of ONNX Runtime's schemas. An expansion's nodes all keep the origin of the one
// that they stand for.
#include "base/arithmetic.h"
#include "base/memory.h"

namespace tensorsan::onnx {
namespace {

// A draft, and the means to expand it.
class Expansion {
 public:
  Expansion(Builder& builder, Draft draft) : builder_(builder), draft_(std::move(draft)) {}

  size_t operand_count() const { return draft_.operands.size(); }
  Value* Optional(size_t position) const {
    return position < operand_count() ? draft_.operands[position] : nullptr;
  }
  Value* Operand(size_t position) const {
    Require(Optional(position) != nullptr, "its input {} is missing", position);
    return Optional(position);
  }

  template <typename T>
  T Take(std::string_view name, T fallback) {
    AttributeVisitor::Reader(draft_.attributes)(name, fallback);
    std::erase_if(draft_.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
    return fallback;
  }

  Value* Make(std::string_view op, Values operands, const Attributes& attributes = {}) {
    while (operands.back() == nullptr) operands.pop_back();
    return builder_.Make(MakeOp(op, attributes), operands);
  }
  Value* MakeConstant(const Tensor& tensor) { return builder_.MakeConstant(tensor); }
  Values MakeSeveral(std::string_view op, const Values& operands, size_t result_count) {
    return builder_.MakeNode(MakeOp(op), operands, result_count)->results();
  }

  // The node that does the draft's own work. It takes the attributes that are left.
  Value* MakeCore(std::string_view op, Values operands, int64_t opset = kNewestOpset) {
    return BuildUpgraded(builder_, {op, draft_.attributes, std::move(operands)}, opset)[0];
  }
  Value* Unchanged() { return MakeCore(draft_.op, draft_.operands); }

  // Of the codes, the scale and the zero point that start at `position`.
  Value* Dequantize(size_t position, const Attributes& attributes = {}) {
    return Make("DequantizeLinear", {Operand(position), Operand(position + 1), Optional(position + 2)},
                attributes);
  }

  // By the scale and the zero point at `position`. Without a zero point, the codes have the type of `like`.
  Value* Quantize(Value* value, size_t position, Value* like) {
    Value* zero_point = Optional(position + 1);
    if (zero_point == nullptr) {
      zero_point =
          builder_.MakeConstant(Tensor::Zeros(like->type ? like->type.element : ElementType::kU8, {}));
      if (!like->type) zero_point = Make("CastLike", {zero_point, like});
    }
    return Make("QuantizeLinear", {value, Operand(position), zero_point});
  }

  Value* ToFloat32(Value* value) {
    if (value->type.element == ElementType::kF32) return value;
    return Make("Cast", {value}, {{"to", static_cast<int64_t>(ElementType::kF32)}});
  }

 private:
  Builder& builder_;
  Draft draft_;
};

Value* Unchanged(Expansion& node, std::string_view /*core*/) { return node.Unchanged(); }

Value* Unary(Expansion& node, std::string_view core) {
  return node.Quantize(node.MakeCore(core, {node.Dequantize(0)}), 3, node.Operand(0));
}

Value* Binary(Expansion& node, std::string_view core) {
  return node.Quantize(node.MakeCore(core, {node.Dequantize(0), node.Dequantize(3)}), 6, node.Operand(0));
}

Value* Softmax(Expansion& node, std::string_view core) {
  const auto opset = node.Take<int64_t>("opset", kNewestOpset);
  return node.Quantize(node.MakeCore(core, {node.Dequantize(0)}, opset), 3, node.Operand(0));
}

Value* ReduceMean(Expansion& node, std::string_view core) {
  constexpr int64_t kOpsetWithAxesAttribute = 13;
  return node.Quantize(node.MakeCore(core, {node.Dequantize(0)}, kOpsetWithAxesAttribute), 3,
                       node.Operand(0));
}

Value* Pool(Expansion& node, std::string_view core) {
  if (!node.Take("channels_last", false)) return Unary(node, core);
  Value* x = node.Dequantize(0);
  Require(x->type.shape && x->type.rank() >= 3,
          "with channels_last, its data needs a known rank of 3 or more");
  std::vector<int64_t> to_first(x->type.rank());
  std::iota(to_first.begin(), to_first.end(), 0);
  std::vector<int64_t> to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  Value* pooled = node.MakeCore(core, {node.Make("Transpose", {x}, {{"perm", to_first}})});
  return node.Quantize(node.Make("Transpose", {pooled}, {{"perm", to_last}}), 3, node.Operand(0));
}

Value* Concat(Expansion& node, std::string_view core) {
  Values parts = {node.Dequantize(2)};
  for (size_t i = 5; i < node.operand_count(); i += 3) parts.push_back(node.Dequantize(i));
  return node.Quantize(node.MakeCore(core, parts), 0, node.Operand(2));
}

Value* Where(Expansion& node, std::string_view core) {
  Value* chosen = node.MakeCore(core, {node.Operand(0), node.Dequantize(1), node.Dequantize(4)});
  return node.Quantize(chosen, 7, node.Operand(1));
}

// C is added to the sums of codes, so it shares their scale and alpha. Without a scale, the result is float.
Value* Gemm(Expansion& node, std::string_view core) {
  const float alpha = node.Take("alpha", 1.0F);
  const auto transposes_a = node.Take<int64_t>("transA", 0);
  const auto transposes_b = node.Take<int64_t>("transB", 0);
  Values operands = {node.Dequantize(0), node.Dequantize(3, {{"axis", int64_t{transposes_b == 0}}})};
  if (Value* c = node.Optional(6)) {
    Value* scale = node.Make("Mul", {node.Operand(1), node.Operand(4)});
    const bool is_list = c->type.shape && c->type.rank() == 1 && Conflict(c->type.dim(0), 1);
    operands.push_back(is_list ? node.Make("DequantizeLinear", {c, scale}, {{"axis", int64_t{0}}})
                               : node.Make("Mul", {node.ToFloat32(c), scale}));
  }
  Value* y =
      node.Make(core, operands,
                {{"alpha", alpha}, {"beta", alpha}, {"transA", transposes_a}, {"transB", transposes_b}});
  return node.Optional(7) != nullptr ? node.Quantize(y, 7, node.Operand(0)) : y;
}

// As ONNX Runtime's dynamic quantiser spells it.
Value* ScaleSums(Expansion& node, Value* sums, Value* a_scale, Value* b_scale, Value* bias) {
  Value* scale = node.Make("Mul", {node.ToFloat32(a_scale), node.ToFloat32(b_scale)});
  Value* y = node.Make("Mul", {node.ToFloat32(sums), scale});
  if (bias != nullptr) y = node.Make("Add", {y, node.ToFloat32(bias)});
  return b_scale->type.element == ElementType::kF32 ? y : node.Make("CastLike", {y, b_scale});
}

Value* DynamicMatMul(Expansion& node, std::string_view core) {
  const Values a = node.MakeSeveral("DynamicQuantizeLinear", {node.Operand(0)}, 3);
  Value* sums = node.MakeCore(core, {a[0], node.Operand(1), a[2], node.Optional(3)});
  return ScaleSums(node, sums, a[1], node.Operand(2), node.Optional(4));
}

Value* MatMulToFloat(Expansion& node, std::string_view core) {
  Value* sums = node.MakeCore(core, {node.Operand(0), node.Operand(1), node.Optional(4), node.Optional(5)});
  return ScaleSums(node, sums, node.Operand(2), node.Operand(3), node.Optional(6));
}

// The first `count` codes of each row of bytes. A byte's first code is in its lowest bits.
Value* Unpack(Expansion& node, Value* rows, int64_t count, int64_t bits) {
  if (bits == 8) return rows;
  RequireMemory(CheckedMultiply(count, 2 * (sizeof(int64_t) + 1)));
  std::vector<int64_t> bytes(count);
  std::vector<uint8_t> shifts(count);
  for (int64_t i = 0; i < count; ++i) {
    bytes[i] = i * bits / 8;
    shifts[i] = i * bits % 8;
  }
  Value* spread =
      node.Make("Gather", {rows, node.MakeConstant(Tensor::Vector(bytes))}, {{"axis", int64_t{-1}}});
  Value* shifted = node.Make("BitShift", {spread, node.MakeConstant(Tensor::Vector(shifts))},
                             {{"direction", std::string("RIGHT")}});
  return node.Make("BitwiseAnd",
                   {shifted, node.MakeConstant(Tensor::Scalar(static_cast<uint8_t>((1 << bits) - 1)))});
}

// Dequantises only the rows that are looked up. Without zero points, codes in bytes lie round the middle one.
Value* GatherBlocks(Expansion& node, std::string_view core) {
  const auto stated_bits = node.Take<int64_t>("bits", 4);
  const auto block_size = node.Take<int64_t>("block_size", 128);
  const auto gather_axis = node.Take<int64_t>("gather_axis", 0);
  const auto quantize_axis = node.Take<int64_t>("quantize_axis", 1);
  const Tensor table = node.Operand(0)->type.constant;
  const Tensor scales = node.Operand(2)->type.constant;
  if (table.rank() != 2 || scales.rank() != 2 || table.size() == 0 || scales.size() == 0 ||
      NormalizeAxis(gather_axis, 2) != 0 || NormalizeAxis(quantize_axis, 2) != 1) {
    throw Error(ErrorKind::kUnsupported,
                "only the rows of a stored matrix, in blocks along them, can be looked up",
                "leave this table out when you quantise the model");
  }
  Require(stated_bits == 2 || stated_bits == 4 || stated_bits == 8, "a code must have 2, 4 or 8 bits, not {}",
          stated_bits);
  const bool is_unpacked = IsInteger(table.element()) && BitWidth(table.element()) == 4;
  Require(is_unpacked || table.element() == ElementType::kU8,
          "the table must hold int4, uint4 or uint8, not {}", table.element());
  const int64_t bits = is_unpacked ? 8 : stated_bits;
  const auto rows_of = [&](Value* matrix) {
    // ONNX has no Gather of 4-bit codes.
    if (const Tensor& codes = matrix->type.constant; IsTiny(codes.element()) && IsInteger(codes.element())) {
      matrix = node.MakeConstant(
          Convert(codes, IsSignedInteger(codes.element()) ? ElementType::kI8 : ElementType::kU8));
    }
    return node.MakeCore(core, {matrix, node.Operand(1)});
  };
  Values operands = {Unpack(node, rows_of(node.Operand(0)), table.shape()[1] * 8 / bits, bits),
                     rows_of(node.Operand(2))};
  if (Value* zero_points = node.Optional(3)) {
    operands.push_back(Unpack(node, rows_of(zero_points), scales.shape()[1], bits));
  } else if (!is_unpacked) {
    operands.push_back(
        rows_of(node.MakeConstant(Tensor::Filled(ElementType::kU8, scales.shape(), 1 << (bits - 1)))));
  }
  return node.Make("DequantizeLinear", operands, {{"axis", int64_t{-1}}, {"block_size", block_size}});
}

struct ContribRule {
  std::string_view op;
  size_t most_operands;
  Value* (*expand)(Expansion&, std::string_view core);
  std::string_view core;  // The standard operator that does its work.
};

constexpr auto kContribRules = std::to_array<ContribRule>({
    {"DequantizeLinear", 3, Unchanged},
    {"DynamicQuantizeMatMul", 5, DynamicMatMul, "MatMulInteger"},
    {"GatherBlockQuantized", 4, GatherBlocks, "Gather"},
    {"MatMulIntegerToFloat", 7, MatMulToFloat, "MatMulInteger"},
    {"MatMulNBits", 6, Unchanged},
    {"QGemm", 9, Gemm, "Gemm"},
    {"QLinearAdd", 8, Binary, "Add"},
    {"QLinearAveragePool", 5, Pool, "AveragePool"},
    {"QLinearConcat", kAnyNumber, Concat, "Concat"},
    {"QLinearGlobalAveragePool", 5, Pool, "GlobalAveragePool"},
    {"QLinearLeakyRelu", 5, Unary, "LeakyRelu"},
    {"QLinearMul", 8, Binary, "Mul"},
    {"QLinearReduceMean", 5, ReduceMean, "ReduceMean"},
    {"QLinearSigmoid", 5, Unary, "Sigmoid"},
    {"QLinearSoftmax", 5, Softmax, "Softmax"},
    {"QLinearWhere", 9, Where, "Where"},
    {"QuantizeLinear", 3, Unchanged},
});
static_assert(std::ranges::is_sorted(kContribRules, {}, &ContribRule::op));

}  // namespace

std::string_view DomainOf(std::string_view op) {
  if (ClassicalOpsetOf(op) != 0) return kClassicalDomain;
  return op == "MatMulNBits" ? kContribDomain : "";
}

bool IsContrib(const OperatorId& op) {
  return op.domain == kContribDomain &&
         std::ranges::binary_search(kContribRules, op.name, {}, &ContribRule::op);
}

Values BuildContrib(Builder& builder, Draft draft) {
  const ContribRule& rule = *std::ranges::lower_bound(kContribRules, draft.op, {}, &ContribRule::op);
  Require(draft.operands.size() <= rule.most_operands, "it has {} inputs, but takes at most {}",
          draft.operands.size(), rule.most_operands);
  Require(draft.result_count == 1, "it has {} outputs, but gives one", draft.result_count);
  Expansion node(builder, std::move(draft));
  return {rule.expand(node, rule.core)};
}

}  // namespace tensorsan::onnx
