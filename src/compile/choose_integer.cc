#include <algorithm>

#include "compile/kernel_choice.h"
#include "compile/windows.h"
#include "kernels/integer.h"
#include "ops/integer_product.h"
#include "ops/pooling.h"
#include "ops/quantized_products.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

using kernels::Source;

static_assert(kMostIntegerTerms <= kernels::kMaxIntegerDepth &&
              kMostDepthwiseTaps <= kernels::kMaxDepthwiseTaps &&
              kMostDecodedInputs <= kernels::kMaxDecodedInputs);

kernels::Coding CodingOf(const CodeAttributes& op) {
  return {op.scale, static_cast<int32_t>(op.zero), op.codes == ElementType::kI8};
}

bool IsProduct(const Part& part) { return part.node->IsOneOf<IntegerMatMul, IntegerConv>(); }

bool ReadsPart(const Part& part, size_t index) {
  return part.operands[0].from_part && part.operands[0].index == index;
}

// The order is that of fuse-epilogues: a product, perhaps with an Encode and a Decode of it; the Decodes of
// inputs; instructions; an Encode. Each is optional.
std::optional<kernels::CodedEpilogue> TranslateCoded(std::span<const Part> parts,
                                                     std::vector<KernelChoice::Input>& inputs) {
  kernels::CodedEpilogue epilogue;
  const Shape shape = parts.back().ResultShape();
  std::vector<Source> heads;
  int head_count = 0;
  if (IsProduct(parts[0])) {
    if (parts[0].ResultShape() != shape) return std::nullopt;
    heads.push_back({Source::Kind::kHead, head_count++});
    const auto* encode = parts.size() > 2 ? parts[1].node->As<Encode>() : nullptr;
    const auto* decode = encode != nullptr ? parts[2].node->As<Decode>() : nullptr;
    if (decode != nullptr && encode->operator==(*decode) && ReadsPart(parts[1], 0) &&
        ReadsPart(parts[2], 1)) {
      epilogue.product_rounding = CodingOf(*encode);
      heads.resize(3, heads[0]);
    }
  }
  while (heads.size() < parts.size() && parts[heads.size()].node->As<Decode>() != nullptr) {
    const Part& part = parts[heads.size()];
    if (part.operands[0].from_part || part.ResultShape() != shape) return std::nullopt;
    epilogue.decoded.push_back(CodingOf(*part.node->As<Decode>()));
    inputs.emplace_back(part.operands[0].index);
    heads.push_back({Source::Kind::kHead, head_count++});
  }
  if (epilogue.decoded.size() > kernels::kMaxDecodedInputs) return std::nullopt;
  if (const auto* encode = parts.back().node->As<Encode>()) {
    if (parts.size() > 1 && !ReadsPart(parts.back(), parts.size() - 2)) return std::nullopt;
    if (parts.size() == 1) inputs.emplace_back(parts[0].operands[0].index);
    epilogue.encoded = CodingOf(*encode);
    parts = parts.first(parts.size() - 1);
  }
  const std::span<const Part> instructions = parts.subspan(heads.size());
  if (instructions.empty() && head_count > 1) return std::nullopt;
  std::optional<kernels::Epilogue> floats = TranslateInstructions(instructions, std::move(heads), inputs);
  if (!floats) return std::nullopt;
  epilogue.floats = std::move(*floats);
  return epilogue;
}

std::optional<kernels::IntegerProductShape> ProductShapeOf(const Part& part) {
  const Shape data = part.ShapeOf(kCodesOperand);
  const Shape weights = part.ShapeOf(kWeightsOperand);
  const auto is_list = [&](size_t operand) {
    return part.Has(operand) && ElementCount(part.ShapeOf(operand)) > 1;
  };
  kernels::IntegerProductShape shape = {
      .output = part.ResultShape(),
      .signed_data = part.operands[kCodesOperand].type.element == ElementType::kI8,
      .signed_weights = part.operands[kWeightsOperand].type.element == ElementType::kI8,
      .scale_per_channel = is_list(kWeightScaleOperand),
      .zero_per_channel = is_list(kWeightZeroOperand),
      .gives_sums = part.results[0].element == ElementType::kI32};
  const int64_t channels = shape.output.back();
  const int64_t depth = ElementCount(weights) / channels;
  if (depth > kernels::kMaxIntegerDepth) return std::nullopt;
  if (const auto* op = part.node->As<IntegerConv>()) {
    const std::optional<kernels::Window> window = KernelWindow(*op, data[0], op->Resolve(data, weights));
    const bool is_depthwise = op->group > 1 && op->group == channels && weights[1] == 1;
    if (!window || (is_depthwise && depth > kernels::kMaxDepthwiseTaps)) return std::nullopt;
    shape.conv = {*window, data.back(), channels, op->group};
  } else {
    const int64_t rows = ElementCount(data) / depth;
    shape.conv = {{.width = {rows, rows}}, depth, channels};
    shape.weights_by_column = !part.node->As<IntegerMatMul>()->transpose_b;
  }
  return shape;
}

std::optional<KernelChoice> ChooseProduct(std::span<const Part> parts, Target& target,
                                          kernels::Workers& workers) {
  const Part& head = parts.front();
  const Tensor weights = head.StoredWeight(kWeightsOperand);
  if (weights.size() == 0 || IsEmpty(head.operands[kCodesOperand].type)) return std::nullopt;
  const std::optional<kernels::IntegerProductShape> shape = ProductShapeOf(head);
  if (!shape) return std::nullopt;
  KernelChoice choice;
  for (const size_t operand : {kCodesOperand, kBiasOperand, kDataScaleOperand, kDataZeroOperand,
                               kWeightScaleOperand, kWeightZeroOperand}) {
    choice.inputs.emplace_back();
    if (head.Has(operand)) choice.inputs.back() = head.operands[operand].index;
  }
  const std::optional<kernels::CodedEpilogue> epilogue = TranslateCoded(parts, choice.inputs);
  if (!epilogue) return std::nullopt;
  const auto packed = target.Packed(weights, {shape->weights_by_column, shape->conv.groups}, [&] {
    return kernels::PackIntegerWeights(target.isa(), weights.stored_data(), *shape, workers);
  });
  choice.kernel = kernels::MakeIntegerProduct(target.isa(), *shape, packed, *epilogue);
  return choice;
}

// A window that misses the input gives the lowest code, as it should.
std::optional<KernelChoice> ChooseMaxPool(const MaxPool& op, const Part& part, kernels::Isa isa) {
  const ElementType element = part.results[0].element;
  if ((element != ElementType::kU8 && element != ElementType::kI8) || part.results.size() > 1)
    return std::nullopt;
  const Shape data = part.ShapeOf(0);
  const std::optional<kernels::Window> window = KernelWindow(op, data[0], op.Resolve(data));
  if (!window || window->height.kernel > window->height.input || window->width.kernel > window->width.input)
    return std::nullopt;
  return KernelChoice{kernels::MakeCodeMaxPool(isa, *window, data.back(), element == ElementType::kI8),
                      FirstOperands(1)};
}

}  // namespace

std::optional<KernelChoice> ChooseInteger(std::span<const Part> parts, Target& target,
                                          kernels::Workers& workers) {
  const Part& first = parts.front();
  if (IsProduct(first)) return ChooseProduct(parts, target, workers);
  if (const auto* pool = first.node->As<MaxPool>(); pool != nullptr && parts.size() == 1)
    return ChooseMaxPool(*pool, first, target.isa());
  if (first.node->As<DynamicQuantizeLinear>() != nullptr) {
    const int64_t count = ElementCount(first.ResultShape());
    if (count == 0 || first.results.size() != 3 || first.operands[0].type.element != ElementType::kF32)
      return std::nullopt;
    return KernelChoice{kernels::MakeDynamicEncoding(target.isa(), count), FirstOperands(1)};
  }
  if (first.node->As<Decode>() == nullptr && parts.back().node->As<Encode>() == nullptr) return std::nullopt;
  KernelChoice choice{.for_twin = SameKernel};
  const std::optional<kernels::CodedEpilogue> epilogue = TranslateCoded(parts, choice.inputs);
  if (!epilogue) return std::nullopt;
  choice.kernel = kernels::MakeCodedElementwise(target.isa(), parts.back().ResultShape(), *epilogue);
  return choice;
}

}  // namespace tensorsan
