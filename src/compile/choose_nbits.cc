#include "compile/choose_nbits.h"

#include <algorithm>
#include <array>

#include "kernels/nibble_matmul.h"
#include "ops/quantized_products.h"

namespace tensorsan {
namespace {

// `operands` are those of `node` that hold the codes, the scales and any zero points.
kernels::PackedWeightsPtr PackedCodes(const Node& node, const std::vector<size_t>& operands,
                                      const kernels::NibbleShape& shape, Target& target,
                                      kernels::Workers& workers) {
  std::array<Tensor, 3> stored;
  for (size_t i = 0; i < operands.size(); ++i) stored[i] = node.operand(operands[i])->type.constant;
  const auto& [codes, scales, zero_points] = stored;
  std::vector<int64_t> form = {shape.n, shape.k, shape.block,
                               reinterpret_cast<intptr_t>(scales.stored_data()),
                               reinterpret_cast<intptr_t>(zero_points.stored_data())};
  return target.Packed(codes, std::move(form), [&] {
    auto packed = kernels::PackNibbles(
        target.isa(), shape, {stored[0].stored_data(), stored[1].stored_data(), stored[2].stored_data()},
        workers);
    for (const Tensor& tensor : stored) tensor.ReleasePages();
    return packed;
  });
}

}  // namespace

std::optional<KernelChoice> ChooseNBits(const Node& node, std::span<const Part> parts, Target& target,
                                        kernels::Workers& workers) {
  const Part& head = parts.front();
  const auto* op = head.node->As<MatMulNBits>();
  if (op == nullptr || op->bits != 4 || head.Has(4) || head.Has(5)) return std::nullopt;
  if (head.ResultShape() != parts.back().ResultShape()) return std::nullopt;
  std::vector<size_t> weights;
  for (size_t i = 1; head.Has(i); ++i) {
    const Tensor& stored = node.operand(head.operands[i].index)->type.constant;
    if (!stored || stored.stored_data() != head.Known(i).stored_data()) return std::nullopt;
    weights.push_back(head.operands[i].index);
  }

  // The scales stand where another head has its bias.
  std::vector<Part> without_scales(parts.begin(), parts.end());
  without_scales[0].operands.resize(2);
  KernelChoice choice{.inputs = {head.operands[0].index}};
  const std::optional<kernels::Epilogue> epilogue = TranslateEpilogue(without_scales, true, choice.inputs);
  if (!epilogue) return std::nullopt;

  using enum kernels::ZeroPoints;
  const bool are_packed = head.Known(3).element() == ElementType::kU8;
  const kernels::NibbleShape shape{op->N, op->K, op->block_size,
                                   !head.Has(3) ? kEight
                                   : are_packed ? kNibbles
                                                : kFloats};
  choice.kernel = kernels::MakeNibbleMatMul(target.isa(), head.ResultShape(), shape, op->rounds_data(),
                                            PackedCodes(node, weights, shape, target, workers), *epilogue);
  const auto is_stored = [&](size_t operand) {
    return node.operand(operand)->ProducerIf<Constant>() != nullptr;
  };
  if (!std::ranges::all_of(weights, is_stored)) return choice;
  choice.for_twin = [weights, shape, &target, &workers](const SharedKernel& kernel, const Node& twin) {
    return SharedKernel(WithOtherNibbles(*kernel, PackedCodes(twin, weights, shape, target, workers)));
  };
  return choice;
}

}  // namespace tensorsan
