#include <algorithm>

#include "compile/choose_narrow.h"
#include "compile/kernel_choice.h"
#include "kernels/matmul.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

static_assert(kMergedColumnMultiple % kernels::kWidestPanel == 0, "each weight must fill whole panels");

kernels::MatMulShape MatMulShapeOf(Shape a, Shape b, bool transpose_b) {
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) {
    b.insert(b.begin(), 1);
    transpose_b = true;
  }
  return {.a_batch = {a.begin(), a.end() - 2},
          .b_batch = {b.begin(), b.end() - 2},
          .m = a[a.size() - 2],
          .n = b[b.size() - (transpose_b ? 2 : 1)],
          .k = a.back(),
          .transpose_b = transpose_b};
}

bool IsTransposedMatrix(const Part::Operand& operand) {
  if (!operand.layout || operand.type.rank() != 2) return false;
  const Shape shape = *operand.type.StaticShape();
  return operand.layout->runs() == Layout::Runs{{shape[0], 1}, {shape[1], shape[0]}};
}

// B is some of the node's operands, which are constants, side by side.
kernels::PackedWeightsPtr Packed(const Node& node, const std::vector<size_t>& operands,
                                 const kernels::MatMulShape& shape, Target& target,
                                 kernels::Workers& workers) {
  const auto weight = [&](size_t piece) -> const Tensor& {
    return node.operand(operands[piece])->type.constant;
  };
  std::vector<int64_t> form = {shape.transpose_b};
  for (size_t i = 1; i < operands.size(); ++i) {
    form.insert(form.end(), {reinterpret_cast<intptr_t>(weight(i).stored_data()), weight(i).size()});
  }
  return target.Packed(weight(0), std::move(form), [&] {
    std::vector<kernels::WeightColumns> pieces;
    for (size_t i = 0; i < operands.size(); ++i)
      pieces.push_back({weight(i).stored_data(), weight(i).size() / shape.k});
    const auto release = [&](size_t piece) { weight(piece).ReleasePages(); };
    if (NarrowTypeOf(weight(0).element()))
      return kernels::PackNarrowWeights(target.isa(), pieces, shape.k, shape.transpose_b, workers, release);
    return kernels::PackMatMulWeights(target.isa(), pieces, shape.k, shape.transpose_b, workers, release);
  });
}

// `weights` are the operands of `node` that make up a B that can be packed, if there is one.
std::optional<KernelChoice> Choose(const Node& node, std::span<const Part> parts,
                                   const std::vector<size_t>& weights, Target& target,
                                   kernels::Workers& workers) {
  const Part& head = parts.front();
  const auto* op = head.node->As<MatMul>();
  if (op == nullptr || head.ResultShape() != parts.back().ResultShape()) return std::nullopt;
  const Shape a = head.ShapeOf(0);
  const Shape b = head.ShapeOf(1);
  // The result of a product with a vector lacks an axis that the epilogue's inputs would be aligned to.
  if (parts.size() > 1 && (b.size() == 1 || (a.size() == 1 && b.size() > 2))) return std::nullopt;
  KernelChoice choice{.inputs = {head.operands[0].index, head.operands[1].index}};
  const std::optional<kernels::Epilogue> epilogue = TranslateEpilogue(parts, true, choice.inputs);
  if (!epilogue) return std::nullopt;

  kernels::MatMulShape shape = MatMulShapeOf(a, b, op->transpose_b);
  const std::optional<kernels::NarrowType> narrow = NarrowTypeOf(head.operands[1].type.element);
  if (weights.empty() || !shape.b_batch.empty()) {
    if (narrow) return std::nullopt;
    // A step reads each operand in one way only.
    const auto is_a = [&](const KernelChoice::Input& input) {
      return std::get<size_t>(input) == head.operands[0].index;
    };
    shape.transpose_a =
        IsTransposedMatrix(head.operands[0]) && std::ranges::count_if(choice.inputs, is_a) == 1;
    if (shape.transpose_a) choice.inputs[0] = InPlace{head.operands[0].index};
    choice.kernel = kernels::MakeMatMul(target.isa(), shape, nullptr, *epilogue);
    choice.for_twin = SameKernel;
    return choice;
  }
  choice.inputs[1] = {};
  const kernels::PackedWeightsPtr packed = Packed(node, weights, shape, target, workers);
  choice.kernel = narrow ? kernels::MakeNarrowMatMul(target.isa(), *narrow, shape, packed, *epilogue)
                         : kernels::MakeMatMul(target.isa(), shape, packed, *epilogue);
  const auto is_stored = [&](size_t operand) {
    return node.operand(operand)->ProducerIf<Constant>() != nullptr;
  };
  if (!std::ranges::all_of(weights, is_stored)) return choice;
  choice.for_twin = [weights, shape, &target, &workers](const SharedKernel& kernel, const Node& twin) {
    return SharedKernel(WithOtherWeights(*kernel, Packed(twin, weights, shape, target, workers)));
  };
  return choice;
}

bool IsWeight(const Node& node, const Part::Operand& operand) {
  if (operand.from_part || !operand.type.constant) return false;
  return operand.type.constant.stored_data() == node.operand(operand.index)->type.constant.stored_data();
}

}  // namespace

std::optional<KernelChoice> ChooseMatMul(const Node& node, std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers) {
  std::vector<size_t> weights;
  if (parts[0].node->As<MatMul>() != nullptr) {
    if (IsWeight(node, parts[0].operands[1])) weights.push_back(parts[0].operands[1].index);
    return Choose(node, parts, weights, target, workers);
  }
  if (parts.size() < 2 || parts[0].node->As<Concat>() == nullptr) return std::nullopt;

  // The merge-products pass joined the weights.
  for (const Part::Operand& operand : parts[0].operands) {
    if (!IsWeight(node, operand)) return std::nullopt;
    weights.push_back(operand.index);
  }
  std::vector<Part> rest(parts.begin() + 1, parts.end());
  for (Part& part : std::span(rest).subspan(1)) {
    for (Part::Operand& operand : part.operands) operand.index -= operand.from_part ? 1 : 0;
  }
  return Choose(node, rest, weights, target, workers);
}

}  // namespace tensorsan
