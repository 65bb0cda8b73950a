#include <algorithm>
#include <cmath>

#include "base/float_flags.h"
#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/convolution.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "passes/match.h"
#include "passes/passes.h"

// Only what stays finite is folded, so no NaN or infinity moves. An overflow of the product that the scale
// would have come too late for is hidden.
namespace tensorsan {
namespace {

// x * scale + shift, for each channel. An empty list changes nothing.
struct Affine {
  std::vector<float> scale;
  std::vector<float> shift;
};

// A convolution or a Gemm.
struct Layer {
  Node* node = nullptr;
  int64_t channels = 0;
  int64_t weights_axis = 0;
  int64_t channel_axis = 1;  // Of its result.
};

std::optional<Layer> LayerOf(const Value* value) {
  Node* node = value->HasOneUse() ? value->producer() : nullptr;
  if (node == nullptr || !node->IsOneOf<Conv, ConvTranspose, Gemm>() || !IsRankedFloat32(value))
    return std::nullopt;
  const Value* bias = node->operand(2);
  const WindowAttributes* window = node->As<Conv>();
  if (window == nullptr) window = node->As<ConvTranspose>();
  const int64_t axis = window != nullptr && window->channels_last ? value->type.rank() - 1 : 1;
  if (!node->operand(1)->type.constant || value->type.rank() < 2 || !value->type.dim(axis).is_constant())
    return std::nullopt;
  const int64_t channels = value->type.dim(axis).constant();
  if (channels == 0 ||
      (bias != nullptr && (!bias->type.constant || bias->type.constant.shape() != Shape{channels})))
    return std::nullopt;
  if (node->As<Conv>() != nullptr) return Layer{node, channels, 0, axis};
  if (const auto* conv = node->As<ConvTranspose>(); conv != nullptr && conv->group == 1)
    return Layer{node, channels, 1, axis};
  if (const auto* gemm = node->As<Gemm>(); gemm != nullptr && gemm->beta == 1 && value->type.rank() == 2)
    return Layer{node, channels, gemm->transB ? 0 : 1};
  return std::nullopt;
}

// The constant's element for each channel of `image`. Empty if it varies along another axis.
std::vector<float> PerChannel(const Value* value, const TensorType& image, int64_t channel_axis) {
  const Tensor& constant = value->type.constant;
  if (!constant || constant.rank() > image.rank()) return {};
  const int64_t channels = image.dim(channel_axis).constant();
  if (constant.size() == 1) return std::vector(channels, constant.values<float>()[0]);
  const int64_t axis = channel_axis - (image.rank() - constant.rank());
  if (axis < 0 || constant.shape()[axis] != channels || constant.size() != channels) return {};
  return {constant.values<float>().begin(), constant.values<float>().end()};
}

Affine OfBatchNorm(const Node& node, int64_t channels) {
  const auto* norm = node.As<BatchNormalization>();
  const auto is_known = [&](const Value* value) {
    return IsRankedFloat32(value) && value->type.constant.size() == channels;
  };
  if (norm->training_mode || !std::all_of(node.operands().begin() + 1, node.operands().end(), is_known))
    return {};
  Affine affine;
  for (int64_t c = 0; c < channels; ++c) {
    const auto at = [&](size_t operand) -> double {
      return node.operand(operand)->type.constant.values<float>()[c];
    };
    const double scale = at(1) / std::sqrt(at(4) + norm->epsilon);
    affine.scale.push_back(static_cast<float>(scale));
    affine.shift.push_back(static_cast<float>(at(2) - at(3) * scale));
  }
  return affine;
}

Affine AffineOf(const Node& node, size_t position, const Layer& layer) {
  if (position > 0 && !node.IsOneOf<Add, Mul>()) return {};
  if (node.As<BatchNormalization>() != nullptr)
    return layer.channel_axis == 1 ? OfBatchNorm(node, layer.channels) : Affine();
  std::vector<float> numbers =
      PerChannel(node.operand(1 - position), node.operand(position)->type, layer.channel_axis);
  if (node.IsOneOf<Sub, Div>()) {
    for (float& number : numbers) number = node.As<Sub>() != nullptr ? -number : 1 / number;
  }
  return node.IsOneOf<Mul, Div>() ? Affine{.scale = numbers} : Affine{.shift = numbers};
}

Tensor ScaledWeights(const Layer& layer, const std::vector<float>& scale) {
  const Tensor& weights = layer.node->operand(1)->type.constant;
  Tensor scaled = weights.Clone();
  const AxisSplit split = SplitAround(weights.shape(), layer.weights_axis);
  float* next = scaled.mutable_values<float>().data();
  for (int64_t row = 0; row < split.outer * split.extent; ++row, next += split.inner) {
    const float factor = scale[row % split.extent];
    for (int64_t i = 0; i < split.inner; ++i) next[i] *= factor;
  }
  weights.ReleasePages();
  return scaled;
}

Tensor NewBias(const Layer& layer, const Affine& affine) {
  const Value* old = layer.node->operand(2);
  Tensor bias =
      old != nullptr ? old->type.constant.Clone() : Tensor::Zeros(ElementType::kF32, {layer.channels});
  const std::span<float> values = bias.mutable_values<float>();
  for (size_t c = 0; c < affine.scale.size(); ++c) values[c] *= affine.scale[c];
  for (size_t c = 0; c < affine.shift.size(); ++c) values[c] += affine.shift[c];
  return bias;
}

bool IsFinite(const std::vector<float>& numbers) {
  return std::ranges::all_of(numbers, [](float x) { return std::isfinite(x); });
}

Value* MakeWeight(Patch& patch, Tensor tensor, const Value* old) {
  Value* value = patch.MakeConstant(std::move(tensor));
  if (old != nullptr) value->name = old->name;
  return value;
}

bool FoldInto(Graph& graph, Node& node, size_t position, Weights which) {
  const std::optional<Layer> layer = LayerOf(node.operand(position));
  if (!layer) return false;
  const Values& operands = layer->node->operands();
  Tensor weights;
  Tensor bias;
  const int flags = FaultFlagsOf([&] {
    const Affine affine = AffineOf(node, position, *layer);
    const bool scales = !affine.scale.empty();
    if (scales ? !MayRewrite(operands[1], which) : affine.shift.empty()) return;
    if (!IsFinite(affine.scale) || !IsFinite(affine.shift)) return;
    if (scales) weights = ScaledWeights(*layer, affine.scale);
    bias = NewBias(*layer, affine);
  });
  if (!bias || flags != 0) return false;
  Patch patch(graph, node, {layer->node});
  Value* new_weights = weights ? MakeWeight(patch, weights, operands[1]) : operands[1];
  Value* new_bias = MakeWeight(patch, bias, layer->node->operand(2));
  return patch.Commit(patch.Make(layer->node->op(), {operands[0], new_weights, new_bias}));
}

void FoldAll(Graph& graph, Weights which) {
  RewriteEach(graph, [&](Graph& part, Node& node) {
    if (!node.IsOneOf<Mul, Div, Add, Sub, BatchNormalization>() || node.results().size() > 1) return false;
    return IsRankedFloat32(node.result()) &&
           (FoldInto(part, node, 0, which) || FoldInto(part, node, 1, which));
  });
}

}  // namespace

void FoldAffine(Graph& graph) { FoldAll(graph, Weights::kSmall); }
void FoldAffineForFile(Graph& graph) { FoldAll(graph, Weights::kUnshared); }

}  // namespace tensorsan
