#include "formats/onnx/opset.h"

#include <algorithm>
#include <array>

#include "formats/onnx/downgrade.h"
#include "formats/text.h"
#include "ops/guard.h"
#include "ops/normalization.h"
#include "ops/registry.h"

// The versions are those of ONNX's operator schemas.
namespace tensorsan::onnx {
namespace {

constexpr int64_t kBaseOpset = 13;

using Test = bool (*)(const Node&);

// Any of `ops` needs `opset`: always, or if it sets one of `attributes`, or if it passes `test`.
struct Need {
  int64_t opset;
  std::string_view ops;
  std::string_view attributes;
  Test test = nullptr;
  Test unless = nullptr;  // A node that passes it can be written in the older opset that it was read from.
};

template <ElementType... kTypes>
bool Holds(const Value* value) {
  return value != nullptr && (... || (value->type.element == kTypes));
}

template <ElementType... kTypes>
bool Touches(const Node& node) {
  return std::ranges::any_of(node.operands(), Holds<kTypes...>) ||
         std::ranges::any_of(node.results(), Holds<kTypes...>);
}

template <size_t kPosition, ElementType... kTypes>
bool OperandIs(const Node& node) {
  return Holds<kTypes...>(node.operand(kPosition));
}

template <size_t kPosition>
bool HasOperand(const Node& node) {
  return node.operand(kPosition) != nullptr;
}

template <size_t kFirst, size_t kSecond>
bool TypesDiffer(const Node& node) {
  return node.operand(kFirst)->type.element != node.operand(kSecond)->type.element;
}

bool Chooses(const Node& node, std::string_view choice) {
  return std::ranges::any_of(node.op().attributes(), [&](const Attribute& attribute) {
    const auto* text = std::get_if<std::string>(&attribute.value);
    return text != nullptr && *text == choice;
  });
}

bool Always(const Node& /*node*/) { return true; }

bool HasKnownList(const Node& node) { return node.operand(1)->type.constant.size() > 0; }

bool ListsAxes(const Node& node) { return node.operand(1) != nullptr && HasKnownList(node); }

bool MayReduceNothing(const Node& node) {
  return std::ranges::count(node.op().attributes(), "noop_with_empty_axes", &Attribute::name) > 0;
}

bool IsAlongLastAxis(const Node& node) {
  const Attributes attributes = node.op().attributes();
  const TensorType& data = node.operand(0)->type;
  return attributes.empty() || (data.shape && std::get<int64_t>(attributes[0].value) == data.rank() - 1);
}

bool HasSeveralScales(const Node& node) {
  const std::optional<Shape> shape = node.operand(1)->type.StaticShape();
  return shape && ElementCount(*shape) > 1;
}

bool OnlyInfers(const Node& node) { return !node.As<BatchNormalization>()->training_mode; }

using enum ElementType;

constexpr Test kTouchesFloat8 = Touches<kF8E4M3FN, kF8E4M3FNUZ, kF8E5M2, kF8E5M2FNUZ>;

constexpr auto kNeeds = std::to_array<Need>({
    {11, "DynamicQuantizeLinear"},
    {12, "Celu Einsum GreaterOrEqual LessOrEqual"},
    {13, "ReduceSum Split Squeeze Unsqueeze", "", HasOperand<1>, HasKnownList},
    {13, "ReduceSum", "", MayReduceNothing, ListsAxes},
    {13, "DequantizeLinear QuantizeLinear", "axis"},
    {13, "DequantizeLinear QuantizeLinear", "", HasSeveralScales},
    {13, "Hardmax LogSoftmax Softmax", "", nullptr, IsAlongLastAxis},
    {14, "BatchNormalization", "", nullptr, OnlyInfers},
    {14, "HardSwish Trilu"},
    {15, "Bernoulli CastLike"},
    {17, "LayerNormalization"},
    {18, "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Mish"},
    {18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", "", HasOperand<1>, HasKnownList},
    {18, "ReduceMax ReduceMean ReduceMin ReduceProd", "", HasOperand<1>, HasKnownList},
    {20, "Gelu"},
    {21, "GroupNormalization"},
    {23, "RMSNormalization"},
    {24, "Swish"},
    {26, "CumProd"},
    {29, "Expm1 Log1p"},
    {12, "NegativeLogLikelihoodLoss"},
    {16, "GridSample"},
    {16, "RoiAlign", "", [](const Node& n) { return !Chooses(n, "output_half_pixel"); }},
    {17, "DFT MelWeightMatrix STFT"},
    {18, "Col2Im"},
    {19, "DeformConv"},
    {20, "AffineGrid RegexFullMatch StringConcat StringSplit"},
    {20, "DFT", "",
     [](const Node& n) { return n.operand(2) == nullptr || n.operand(2)->type.constant.size() != 1; }},
    {20, "GridSample", "",
     [](const Node& n) { return n.operand(0)->type.shape && n.operand(0)->type.rank() != 4; }},
    {22, "DeformConv Det GridSample MaxRoiPool MaxUnpool NegativeLogLikelihoodLoss RoiAlign", "",
     Touches<kBF16>},
    {22, "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "",
     Touches<kBF16>},
    {24, "TensorScatter"},
    {26, "BitCast"},
    {27, "LinearAttention"},
    {28, "Unique", "", Touches<kBF16>},
    {29, "GroupedMatMul LogCumSumExp Pack Unpack"},
    {29, "LinearAttention", "v_num_heads"},
    {29, "LinearAttention", "", [](const Node& n) { return n.results().size() > 2; }},

    {14, "GRU LSTM RNN", "layout"},
    {14, "Reshape", "allowzero"},
    {15, "Shape", "start end"},
    {16, "ScatterElements ScatterND", "reduction"},
    {18, "LpPool", "dilations"},
    {18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", "noop_with_empty_axes"},
    {18, "ReduceMax ReduceMean ReduceMin ReduceProd", "noop_with_empty_axes"},
    {18, "Resize", "antialias axes keep_aspect_ratio_policy"},
    {18, "Split", "num_outputs", nullptr, Always},
    {19, "AveragePool", "dilations"},
    {21, "DequantizeLinear QuantizeLinear", "block_size output_dtype"},
    {22, "AveragePool LpPool MaxPool", "ceil_mode", nullptr, Always},  // Then no window starts in padding.
    {23, "DequantizeLinear", "output_dtype"},
    {23, "QuantizeLinear", "precision"},
    {27, "Range", "stash_type"},
    {28, "SpaceToDepth", "mode"},

    {18, "Pad", "", HasOperand<3>},
    {18, "ScatterElements ScatterND", "",
     [](const Node& n) { return Chooses(n, "min") || Chooses(n, "max"); }},
    {19, "Pad", "", [](const Node& n) { return Chooses(n, "wrap"); }},
    {19, "Resize", "", [](const Node& n) { return Chooses(n, "half_pixel_symmetric"); }},

    {14, "Add Div Mul Sub", "", Touches<kI8, kI16, kU8, kU16>},
    {14, "CumSum", "", Touches<kF16>},
    {14, "Relu", "", Touches<kI8, kI16, kI32, kI64>},
    {15, "BatchNormalization", "", TypesDiffer<0, 1>},
    {19, "DequantizeLinear QuantizeLinear", "", Touches<kF16>},
    {19, "Equal", "", Touches<kString>},
    {20, "IsInf", "", Touches<kF16>},
    {20, "ReduceMax ReduceMin", "", Touches<kBool>},
    {21, "DequantizeLinear QuantizeLinear", "", Touches<kI16, kU16>},
    {21, "QLinearMatMul", "", Touches<kF16, kBF16>},
    {23, "QuantizeLinear", "", TypesDiffer<0, 1>},
    {27, "Range", "", Touches<kF16>},
    {28, "BitShift", "", Touches<kI8, kI16, kI32, kI64>},
    {28, "Celu", "", Touches<kF16, kF64>},
    {28, "Mod", "",
     [](const Node& n) { return Touches<kF16, kBF16, kF32, kF64>(n) && n.op().attributes().empty(); }},
    {29, "Gemm", "",
     [](const Node& n) { return n.operand(0)->type.shape && n.operand(0)->type.rank() != 2; }},
    {29, "GatherND ScatterND", "", OperandIs<1, kI32>},

    {14, "BatchNormalization CumSum", "", Touches<kBF16>},
    {15, "Pow", "", OperandIs<1, kBF16>},
    {16, "GreaterOrEqual If LeakyRelu LessOrEqual Loop PRelu Where", "", Touches<kBF16>},
    {19, "DequantizeLinear QuantizeLinear", "", Touches<kBF16>},
    {20, "ConstantOfShape IsInf", "", Touches<kBF16>},
    {22,
     "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cos Cosh Dropout Elu EyeLike GRU "
     "GlobalAveragePool GlobalLpPool GlobalMaxPool HardSigmoid HardSwish InstanceNormalization LSTM "
     "LpNormalization LpPool MaxPool Mish RNN Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu",
     "", Touches<kBF16>},
    {24, "TopK", "", Touches<kBF16>},
    {27, "Range", "", Touches<kBF16>},
    {28, "Celu Compress Einsum OneHot ReverseSequence", "", Touches<kBF16>},

    {19, "CastLike", "saturate"},
    {24, "CastLike", "round_mode"},
    {20, "ConstantOfShape", "", kTouchesFloat8},
    {21, "Flatten Pad Squeeze Transpose Unsqueeze", "", kTouchesFloat8},
});

bool Lists(std::string_view words, std::string_view word) {
  return words.find(word) != std::string_view::npos && std::ranges::count(SplitAt(words, ' '), word) > 0;
}

int64_t FirstOpsetWith(const Value* value) {
  // clang-format off
  switch (value != nullptr ? value->type.element : kUnknown) {
    case kF8E4M3FN: case kF8E4M3FNUZ: case kF8E5M2: case kF8E5M2FNUZ: return 19;
    case kU4: case kI4: return 21;
    case kF4E2M1: return 23;
    case kF8E8M0: return 24;
    case kU2: case kI2: return 25;
    case kF6E2M3: case kF6E3M2: return 28;
    default: return 0;
  }
  // clang-format on
}

int64_t LowestOpset(const Node& node, int64_t opset, bool keeps_own) {
  for (const Value* result : node.results()) opset = std::max(opset, FirstOpsetWith(result));
  if (node.As<Guard>() != nullptr) return opset;
  const Attributes attributes = node.op().attributes();
  const auto sets = [&](std::string_view names) {
    return std::ranges::any_of(attributes, [&](const Attribute& given) { return Lists(names, given.name); });
  };
  const OpDefinition* definition = FindOp(WrittenName(node.op()));
  if (definition == nullptr || !definition->standard || sets("channels_last transpose_b")) {
    Fail(ErrorKind::kUnsupported, "{} belongs to a lowered graph, which ONNX cannot hold", Describe(node));
  }
  for (const Need& need : kNeeds) {
    if (need.opset <= opset || !Lists(need.ops, node.op().name())) continue;
    if (need.test != nullptr ? need.test(node) : need.attributes.empty() || sets(need.attributes)) {
      if (!keeps_own || need.unless == nullptr || !need.unless(node)) opset = need.opset;
    }
  }
  return opset;
}

int64_t LowestOpset(const Graph& graph, int64_t opset, bool keeps_own) {
  for (const Value* argument : graph.arguments()) opset = std::max(opset, FirstOpsetWith(argument));
  for (const Node* node : graph.nodes()) {
    opset = LowestOpset(*node, opset, keeps_own);
    for (const auto& region : node->regions()) opset = LowestOpset(*region, opset, keeps_own);
  }
  return opset;
}

}  // namespace

int64_t ChooseOpset(const Graph& graph, int64_t own_opset) {
  if (own_opset == 0) return LowestOpset(graph, kBaseOpset, false);
  return LowestOpset(graph, std::max(own_opset, kOldestWrittenOpset), true);
}

int64_t IrVersionFor(int64_t opset) {
  constexpr int64_t kBaseIrVersion = 7;
  constexpr auto kFirstOpsetOfLaterVersions = std::to_array<int64_t>({15, 19, 21, 23, 24, 25, 28});
  return kBaseIrVersion +
         std::ranges::count_if(kFirstOpsetOfLaterVersions, [&](int64_t first) { return first <= opset; });
}

}  // namespace tensorsan::onnx
