#include <algorithm>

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

// B is the weights side by side.
kernels::PackedWeightsPtr Packed(const std::vector<Tensor>& weights, const kernels::MatMulShape& shape,
                                 Target& target, kernels::Workers& workers) {
  std::vector<int64_t> form = {shape.transpose_b};
  std::vector<kernels::WeightColumns> pieces;
  for (const Tensor& weight : weights) {
    pieces.push_back({weight.stored_data(), weights.size() == 1 ? shape.n : weight.size() / shape.k});
    form.insert(form.end(), {reinterpret_cast<intptr_t>(weight.stored_data()), pieces.back().n});
  }
  return target.Packed(weights[0], std::move(form), [&] {
    const auto release = [&](size_t piece) { weights[piece].ReleasePages(); };
    return kernels::PackMatMulWeights(target.isa(), pieces, shape.k, shape.transpose_b, workers, release);
  });
}

std::optional<KernelChoice> Choose(std::span<const Part> parts, const std::vector<Tensor>& weights,
                                   Target& target, kernels::Workers& workers) {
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

  const kernels::MatMulShape shape = MatMulShapeOf(a, b, op->transpose_b);
  kernels::PackedWeightsPtr packed;
  if (weights[0] && shape.b_batch.empty()) {
    packed = Packed(weights, shape, target, workers);
    choice.inputs[1] = {};
  }
  choice.kernel = kernels::MakeMatMul(target.isa(), shape, packed, *epilogue);
  return choice;
}

}  // namespace

std::optional<KernelChoice> ChooseMatMul(std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers) {
  if (parts[0].node->As<MatMul>() != nullptr)
    return Choose(parts, {parts[0].StoredWeight(1)}, target, workers);
  if (parts.size() < 2 || parts[0].node->As<Concat>() == nullptr) return std::nullopt;

  // The merge-products pass joined the weights.
  std::vector<Tensor> weights;
  for (size_t i = 0; i < parts[0].operands.size(); ++i) weights.push_back(parts[0].StoredWeight(i));
  if (!std::ranges::all_of(weights, &Tensor::operator bool)) return std::nullopt;
  std::vector<Part> rest(parts.begin() + 1, parts.end());
  for (Part& part : std::span(rest).subspan(1)) {
    for (Part::Operand& operand : part.operands) operand.index -= operand.from_part ? 1 : 0;
  }
  return Choose(rest, weights, target, workers);
}

}  // namespace tensorsan
