#include <algorithm>
#include <cmath>

#include "base/float_flags.h"
#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/convolution.h"
#include "ops/evaluator.h"
#include "passes/match.h"
#include "passes/passes.h"

// Only what stays finite is folded, so no NaN or infinity moves. An overflow of the convolution that the
// scale would have come too late for is hidden.
namespace tensorsan {
namespace {

Tensor Apply(const Op& op, const Tensor& a, const Tensor& b) {
  return EvaluateOp(op, std::vector{a, b}, 1)[0];
}

bool IsFinite(const Tensor& tensor) {
  return std::ranges::all_of(tensor.values<float>(), [](float x) { return std::isfinite(x); });
}

// The constant as a vector of one element, or of one for each channel of `image`. Otherwise absent.
Tensor PerChannel(const Value* value, const TensorType& image) {
  const Tensor& constant = value->type.constant;
  if (!constant || constant.rank() > image.rank()) return {};
  const int64_t axis = 1 - (image.rank() - constant.rank());
  if (constant.size() != 1 &&
      (axis < 0 || constant.shape()[axis] != constant.size() || image.dim(1) != constant.size()))
    return {};
  return constant.Reshaped({constant.size()});
}

bool Fold(Graph& graph, Node& node) {
  if (!node.IsOneOf<Mul, Add, Sub>() || !IsRankedFloat32(node.result())) return false;
  for (const auto& [image, other] : BothOrders(node)) {
    Node* conv = image->HasOneUse() ? image->producer() : nullptr;
    if (conv == nullptr || !conv->IsOneOf<Conv, ConvTranspose>() || !image->type.dim(1).is_constant())
      continue;
    const auto* forward = conv->As<Conv>();
    const auto* transposed = conv->As<ConvTranspose>();
    if (forward != nullptr ? forward->channels_last : transposed->channels_last || transposed->group != 1)
      continue;
    const Tensor factor = PerChannel(other, image->type);
    Tensor weights = conv->operand(1)->type.constant;
    Tensor bias = conv->operand(2) != nullptr
                      ? conv->operand(2)->type.constant
                      : Tensor::Zeros(ElementType::kF32, {image->type.dim(1).constant()});
    if (!factor || !weights || !bias || (node.As<Sub>() != nullptr && image != node.operand(0))) continue;
    const bool scales = node.As<Mul>() != nullptr;
    Shape along_outputs(weights.rank(), 1);
    along_outputs[forward != nullptr ? 0 : 1] = factor.size();
    const int earlier_flags = TakeFaultFlags();
    if (scales) weights = Apply(Mul{}, weights, factor.Reshaped(along_outputs));
    bias = Apply(node.op(), bias, factor);
    TakeFaultFlags();
    RaiseFaultFlags(earlier_flags);
    if (!IsFinite(bias) || (scales && !IsFinite(weights))) continue;
    Patch patch(graph, node, {conv});
    Value* new_weights = scales ? patch.MakeConstant(weights) : conv->operand(1);
    return patch.Commit(patch.Make(conv->op(), {conv->operand(0), new_weights, patch.MakeConstant(bias)}));
  }
  return false;
}

}  // namespace

void FoldAffine(Graph& graph) { RewriteEach(graph, Fold); }

}  // namespace tensorsan
