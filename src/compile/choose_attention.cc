#include "compile/kernel_choice.h"
#include "kernels/attention.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/matmul.h"
#include "ops/movement.h"

// Reads back the regions that the fuse-attention pass makes.
namespace tensorsan {
namespace {

// One of the step's operands, seen through transposes and scalar factors.
struct Strided {
  size_t operand = 0;
  Shape shape;
  std::vector<int64_t> strides;
  float scale = 1;

  Strided Permuted(const std::vector<int64_t>& order) const {
    Strided result = *this;
    for (size_t i = 0; i < order.size(); ++i) {
      result.shape[i] = shape[order[i]];
      result.strides[i] = strides[order[i]];
    }
    return result;
  }

  void SwapLastTwo() {
    std::iter_swap(shape.end() - 2, shape.end() - 1);
    std::iter_swap(strides.end() - 2, strides.end() - 1);
  }

  std::vector<int64_t> StridesAtRank(size_t rank) const {
    std::vector<int64_t> padded(rank - shape.size());
    for (size_t i = 0; i < shape.size(); ++i) padded.push_back(shape[i] == 1 ? 0 : strides[i]);
    return padded;
  }
};

// Of a Mul or a Div with a scalar constant: the other operand, and the factor.
std::pair<Part::Operand, float> Unscaled(const Part& part) {
  const size_t scalar =
      part.node->As<Div>() != nullptr || part.node->operand(1)->type.constant.size() == 1 ? 1 : 0;
  const float value = part.Known(scalar).values<float>()[0];
  return {part.operands[1 - scalar], part.node->As<Div>() != nullptr ? 1 / value : value};
}

Strided Trace(std::span<const Part> parts, const Part::Operand& operand) {
  const Shape shape = *operand.type.StaticShape();
  if (!operand.from_part) return {operand.index, shape, Strides(shape)};
  const Part& part = parts[operand.index];
  if (const auto* op = part.node->As<Transpose>()) {
    return Trace(parts, part.operands[0]).Permuted(op->Resolve(std::ssize(shape)));
  }
  const auto [source, factor] = Unscaled(part);
  Strided strided = Trace(parts, source);
  strided.scale *= factor;
  return strided;
}

Strided RightOperand(std::span<const Part> parts, const Part& product) {
  Strided strided = Trace(parts, product.operands[1]);
  if (product.node->As<MatMul>()->transpose_b) strided.SwapLastTwo();
  return strided;
}

}  // namespace

std::optional<KernelChoice> ChooseAttention(std::span<const Part> parts, kernels::Isa isa) {
  const auto before = [&](const Part* part, size_t operand) { return &parts[part->operands[operand].index]; };
  kernels::AttentionShape shape;
  const Part* mixing = &parts.back();
  shape.output_strides = Strides(mixing->ResultShape());
  if (const auto* op = mixing->node->As<Transpose>()) {
    const std::vector<int64_t> strides = shape.output_strides;
    const std::vector<int64_t> order = op->Resolve(std::ssize(strides));
    for (size_t i = 0; i < order.size(); ++i) shape.output_strides[order[i]] = strides[i];
    mixing = before(mixing, 0);
  }
  const Part* softmax = before(mixing, 0);
  if (softmax->node->As<Where>() != nullptr) {
    shape.nan_weight = softmax->Known(1).values<float>()[0];
    softmax = before(softmax, 2);
  }
  const Part* scoring = before(softmax, 0);
  std::optional<Strided> mask;
  if (scoring->node->As<Add>() != nullptr) {
    const size_t inner = scoring->operands[0].from_part ? 0 : 1;
    mask = Trace(parts, scoring->operands[1 - inner]);
    scoring = before(scoring, inner);
  }
  if (scoring->node->IsOneOf<Mul, Div>()) {
    const auto [source, factor] = Unscaled(*scoring);
    shape.score_scale = factor;
    scoring = &parts[source.index];
  }
  const Strided query = Trace(parts, scoring->operands[0]);
  const Strided key = RightOperand(parts, *scoring);
  const Strided value = RightOperand(parts, *mixing);
  if (softmax->ResultShape() != scoring->ResultShape() || ElementCount(key.shape) == 0) return std::nullopt;

  const Shape result = mixing->ResultShape();
  shape.heads.assign(result.begin(), result.end() - 2);
  shape.queries = result[result.size() - 2];
  shape.keys = key.shape.back();
  shape.depth = query.shape.back();
  shape.value_depth = result.back();
  shape.query_strides = query.StridesAtRank(result.size());
  shape.key_strides = key.StridesAtRank(result.size());
  shape.value_strides = value.StridesAtRank(result.size());
  shape.query_scale = query.scale * key.scale;
  KernelChoice choice{.inputs = {query.operand, key.operand, value.operand}};
  if (mask) {
    shape.mask_strides = mask->StridesAtRank(result.size());
    choice.inputs.emplace_back(mask->operand);
  }
  choice.kernel = MakeAttention(isa, shape);
  if (choice.kernel == nullptr) return std::nullopt;
  return choice;
}

}  // namespace tensorsan
