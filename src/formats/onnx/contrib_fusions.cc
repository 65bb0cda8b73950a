#include <array>
#include <numeric>

#include "formats/onnx/contrib.h"
#include "formats/onnx/foreign_node.h"

// What ONNX Runtime's optimisers make of a few nodes, spelled as those nodes again.
namespace tensorsan::onnx {
namespace {

constexpr float kBertEpsilon = 1e-12F;

Values Gelu(ForeignNode& node) { return {node.Make("Gelu", {node.Operand(0)})}; }

Values BiasGelu(ForeignNode& node) {
  return {node.Make("Gelu", {node.Plus(node.Operand(0), node.Operand(1))})};
}

Values FastGelu(ForeignNode& node) {
  Value* x = node.Plus(node.Operand(0), node.Optional(1));
  return {node.Make("Gelu", {x}, {{"approximate", std::string("tanh")}})};
}

Values QuickGelu(ForeignNode& node) {
  Value* x = node.Operand(0);
  return {node.Make("Mul", {x, node.Make("Sigmoid", {node.Scaled(x, node.Take("alpha", 1.702F))})})};
}

// `moves_batch` takes the first axis to just before the last one. `swaps` then exchanges the last two.
Value* Arranged(ForeignNode& node, Value* x, bool moves_batch, bool swaps) {
  const int64_t rank = moves_batch || swaps ? RankOf(x, "an input to transpose") : 0;
  if (rank < 2) return x;
  std::vector<int64_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (moves_batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swaps) std::swap(order[rank - 2], order[rank - 1]);
  return node.Transpose(x, order);
}

Values FusedMatMul(ForeignNode& node) {
  Value* a = Arranged(node, node.Operand(0), node.Take("transBatchA", false), node.Take("transA", false));
  Value* b = Arranged(node, node.Operand(1), node.Take("transBatchB", false), node.Take("transB", false));
  return {node.Scaled(node.Make("MatMul", {a, b}), node.Take("alpha", 1.0F))};
}

Values FusedConv(ForeignNode& node) {
  const auto activation = node.Take<std::string>("activation", "");
  const std::vector<float> parameters = node.TakeList<float>("activation_params");
  if (node.Has("channels_last")) ForeignNode::Refuse("the attribute 'channels_last'");
  Value* y = node.Make("Conv", {node.Operand(0), node.Operand(1), node.Optional(2)}, node.TakeRest());
  y = node.Plus(y, node.Optional(3));
  const size_t count = activation == "Clip" || activation == "HardSigmoid" ? 2
                       : activation == "LeakyRelu"                         ? 1
                                                                           : 0;
  Require(parameters.size() == count, "the activation {} takes {}, not {}", Quoted(activation),
          Counted(count, "parameter"), parameters.size());
  if (activation.empty()) return {y};
  if (activation == "Clip")
    return {node.Make("Clip", {y, node.Like(y, parameters[0]), node.Like(y, parameters[1])})};
  if (count == 0 && activation != "Relu" && activation != "Sigmoid" && activation != "Tanh" &&
      activation != "HardSwish")
    ForeignNode::Refuse(Format("the activation {}", Quoted(activation)));
  Attributes attributes;
  for (size_t i = 0; i < count; ++i) attributes.push_back({i == 0 ? "alpha" : "beta", parameters[i]});
  return {node.Make(activation, {y}, attributes)};
}

Values FusedGemm(ForeignNode& node) {
  constexpr auto kActivations =
      std::to_array<std::string_view>({"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid",
                                       "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  const auto activation = node.Take<std::string>("activation", "");
  if (std::ranges::count(kActivations, activation) == 0)
    ForeignNode::Refuse(Format("the activation {}", Quoted(activation)));
  Attributes attributes;
  for (const char* name : {"alpha", "beta", "gamma"}) {
    const std::string own = Format("activation_{}", name);
    if (node.Has(own)) attributes.push_back({name, node.Take(own, 0.0F)});
  }
  Value* y = node.Make("Gemm", {node.Operand(0), node.Operand(1), node.Optional(2)}, node.TakeRest());
  return {node.Make(activation, {y}, attributes)};
}

Values SimplifiedNorm(ForeignNode& node) {
  return {node.Make("RMSNormalization", {node.Operand(0), node.Operand(1)}, node.TakeRest())};
}

Attributes BertEpsilon(ForeignNode& node) { return {{"epsilon", node.Take("epsilon", kBertEpsilon)}}; }

// The bias goes first, where the product before it can take it. Results 1 and 2 serve only training.
Values SkipNorm(ForeignNode& node) {
  Value* sum = node.Plus(node.Plus(node.Operand(0), node.Optional(4)), node.Operand(1));
  return {node.Make("LayerNormalization", {sum, node.Operand(2), node.Optional(3)}, BertEpsilon(node)),
          nullptr, nullptr, sum};
}

Values SkipSimplifiedNorm(ForeignNode& node) {
  Value* sum = node.Plus(node.Plus(node.Operand(0), node.Optional(3)), node.Operand(1));
  return {node.Make("RMSNormalization", {sum, node.Operand(2)}, BertEpsilon(node)), nullptr, nullptr, sum};
}

// The number of tokens in each row that the mask keeps, or zeros without a mask.
Value* MaskIndex(ForeignNode& node, Value* ids, Value* mask) {
  if (mask == nullptr) {
    Value* zero = node.Constant(Tensor::Scalar(int32_t{0}));
    return node.Make("Expand", {zero, node.ShapeFrom({node.SizeOf(ids, 0)})});
  }
  Value* kept = node.CastTo(node.Make("Equal", {mask, node.Like(mask, 1)}), ElementType::kI32);
  return node.Make("ReduceSum", {kept, node.Integers({1})}, {{"keepdims", int64_t{0}}});
}

Values EmbedNorm(ForeignNode& node) {
  node.Take<int64_t>("mask_index_type", 1);  // It only guides shape inference.
  Value* ids = node.Operand(0);
  Value* mask = node.Optional(7);
  Value* positions = node.Optional(8) != nullptr ? node.Operand(8) : node.Count(node.SizeOf(ids, 1));
  Value* words = node.Make("Gather", {node.Operand(2), ids});
  Value* sum = node.Plus(words, node.Make("Gather", {node.Operand(3), positions}));
  if (node.Optional(1) != nullptr || node.Optional(4) != nullptr)
    sum = node.Plus(sum, node.Make("Gather", {node.Operand(4), node.Operand(1)}));
  return {node.Make("LayerNormalization", {sum, node.Operand(5), node.Operand(6)}, BertEpsilon(node)),
          node.Wants(1) ? MaskIndex(node, ids, mask) : nullptr, sum};
}

// Each of the inputs 2 to 6 has its scale six places later, and its zero point eleven.
Values QuantizedEmbedNorm(ForeignNode& node) {
  const auto decode = [&](size_t position, Value* rows) {
    Value* codes =
        rows != nullptr ? node.Make("Gather", {node.Operand(position), rows}) : node.Operand(position);
    return node.Make("DequantizeLinear", {codes, node.Operand(position + 6), node.Operand(position + 11)});
  };
  Value* ids = node.Operand(0);
  Value* mask = node.Optional(7);
  Value* words = decode(2, ids);
  Value* sum = node.Plus(words, decode(3, node.Count(node.SizeOf(ids, 1))));
  if (node.Optional(1) != nullptr) sum = node.Plus(sum, decode(4, node.Operand(1)));
  return {node.Make("LayerNormalization", {sum, decode(5, nullptr), decode(6, nullptr)}, BertEpsilon(node)),
          node.Wants(1) ? MaskIndex(node, ids, mask) : nullptr};
}

constexpr auto kFusionRules = std::to_array<ForeignRule>({
    {"", "SimplifiedLayerNormalization", SimplifiedNorm},
    {kContribDomain, "BiasGelu", BiasGelu},
    {kContribDomain, "EmbedLayerNormalization", EmbedNorm},
    {kContribDomain, "FastGelu", FastGelu},
    {kContribDomain, "FusedConv", FusedConv},
    {kContribDomain, "FusedGemm", FusedGemm},
    {kContribDomain, "FusedMatMul", FusedMatMul},
    {kContribDomain, "Gelu", Gelu},
    {kContribDomain, "QEmbedLayerNormalization", QuantizedEmbedNorm},
    {kContribDomain, "QuickGelu", QuickGelu},
    {kContribDomain, "SkipLayerNormalization", SkipNorm},
    {kContribDomain, "SkipSimplifiedLayerNormalization", SkipSimplifiedNorm},
});

}  // namespace

std::span<const ForeignRule> FusionRules() { return kFusionRules; }

}  // namespace tensorsan::onnx
