#include "passes/carried_axis.h"

#include <algorithm>
#include <array>

#include "ir/inference.h"
#include "ops/einsum.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/quantization.h"
#include "ops/ranking.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/resize.h"
#include "ops/slicing.h"

namespace tensorsan {
namespace {

using Answer = std::optional<int64_t>;

struct Question {
  const Node& node;
  size_t operand;
  int64_t axis;
  size_t result;

  const TensorType& type(size_t position) const {
    static const TensorType omitted;
    return node.operand(position) != nullptr ? node.operand(position)->type : omitted;
  }
  int64_t rank() const { return type(operand).rank(); }
  int64_t result_rank() const { return node.result(result)->type.rank(); }
  int64_t DataAxis(int64_t stated) const { return NormalizeAxis(stated, type(0).rank()); }

  Answer SameIf(bool holds) const { return holds ? Answer(axis) : std::nullopt; }
  Answer OfDataIf(bool holds) const { return SameIf(operand == 0 && holds); }
  Answer Broadcast() const { return axis + result_rank() - rank(); }

  bool IsNamed(std::initializer_list<std::string_view> names) const {
    return std::ranges::count(names, node.op().name()) > 0;
  }
};

// The node as the base that these operators share.
template <typename Base, typename... Ops>
const Base* AsAny(const Node& node) {
  const Base* found = nullptr;
  ((found = found != nullptr ? found : node.As<Ops>()), ...);
  return found;
}

Answer PastReduction(const Question& asked, const std::vector<int64_t>& axes, bool keepdims) {
  if (asked.operand != 0 || std::ranges::count(axes, asked.axis) > 0) return std::nullopt;
  const auto before = std::ranges::count_if(axes, [&](int64_t axis) { return axis < asked.axis; });
  return asked.axis - (keepdims ? 0 : before);
}

Answer PastProduct(const Question& asked, size_t right, bool transposed) {
  if (asked.operand != 0 && asked.operand != right) return std::nullopt;
  const bool is_left = asked.operand == 0;
  const int64_t summed = asked.rank() - (is_left || transposed || asked.rank() == 1 ? 1 : 2);
  if (asked.axis == summed) return std::nullopt;
  if (asked.type(is_left ? right : 0).rank() == 1) return asked.axis - (asked.axis > summed ? 1 : 0);
  if (!is_left && asked.axis >= asked.rank() - 2) return asked.result_rank() - 1;
  return asked.Broadcast();
}

Answer PastEinsum(const Question& asked, const Einsum& einsum) {
  const Einsum::Equation equation = einsum.Resolve(TypesOf(asked.node.operands()));
  const auto kept = std::ranges::find(equation.result, equation.operands[asked.operand][asked.axis]);
  return kept == equation.result.end() ? std::nullopt : Answer(kept - equation.result.begin());
}

Answer PastGather(const Question& asked, int64_t along) {
  if (asked.operand == 1) return along + asked.axis;
  if (asked.axis == along) return std::nullopt;
  return asked.axis < along ? asked.axis : asked.Broadcast();
}

Answer PastRecurrence(const Question& asked, bool batch_first) {
  constexpr std::array<size_t, 3> kDataAndStates = {0, 5, 6};
  constexpr size_t kLengths = 4;
  const bool is_batch = std::ranges::count(kDataAndStates, asked.operand) > 0
                            ? asked.axis == (batch_first ? 0 : 1)
                            : asked.operand == kLengths;
  if (!is_batch) return std::nullopt;
  return batch_first ? 0 : asked.result_rank() - 2;
}

// A slice or a pad can keep an axis's size and still move along it, by reversing or shifting.
Answer PastSlice(const Question& asked) {
  const auto steps = ConstantList(asked.type(4), "the steps");
  const auto axes = ConstantList(asked.type(3), "the axes");
  if (!steps || !axes) return std::nullopt;
  for (size_t i = 0; i < steps->size(); ++i) {
    const int64_t axis = i < axes->size() ? asked.DataAxis((*axes)[i]) : static_cast<int64_t>(i);
    if (axis == asked.axis && (*steps)[i] != 1) return std::nullopt;
  }
  return asked.OfDataIf(true);
}

Answer PastPad(const Question& asked) {
  const std::optional<Dims> amounts = IntegerList(asked.type(1), "the pads");
  const auto axes = ConstantList(asked.type(3), "the axes");
  if (!amounts || !axes) return std::nullopt;
  for (size_t i = 0; i < amounts->size() / 2; ++i) {
    const int64_t axis = i < axes->size() ? asked.DataAxis((*axes)[i]) : static_cast<int64_t>(i);
    if (axis == asked.axis && (*amounts)[i] != 0) return std::nullopt;
  }
  return asked.OfDataIf(true);
}

// The one axis that the node works along, of those that leave the others as they are.
std::optional<int64_t> WorkingAxis(const Question& asked) {
  const Node& node = asked.node;
  if (const auto* softmax = AsAny<SoftmaxAttributes, Softmax, LogSoftmax>(node)) return softmax->axis;
  if (const auto* hardmax = node.As<Hardmax>()) return hardmax->axis;
  if (const auto* norm = node.As<LpNormalization>()) return norm->axis;
  if (const auto* top = node.As<TopK>()) return top->axis;
  if (const auto* split = node.As<Split>()) return split->axis;
  if (!node.IsOneOf<CumSum, CumProd>()) return std::nullopt;
  const Dim axis = IntegerScalar(asked.type(1), "the axis");
  return axis.is_constant() ? Answer(axis.constant()) : std::nullopt;
}

Answer PastMovement(const Question& asked) {
  const Node& node = asked.node;
  if (const auto* transpose = node.As<Transpose>()) {
    const std::vector<int64_t> order = transpose->Resolve(asked.rank());
    return std::ranges::find(order, asked.axis) - order.begin();
  }
  if (const auto* concat = node.As<Concat>()) return asked.SameIf(asked.axis != asked.DataAxis(concat->axis));
  if (const auto* gather = node.As<Gather>()) return PastGather(asked, asked.DataAxis(gather->axis));
  if (const auto* gather = node.As<GatherElements>()) {
    return asked.SameIf(asked.operand == 1 || asked.axis != asked.DataAxis(gather->axis));
  }
  if (const auto* gather = node.As<GatherND>()) {
    return asked.SameIf(asked.axis < (asked.operand == 0 ? gather->batch_dims : asked.rank() - 1));
  }
  if (const auto* hot = node.As<OneHot>(); hot != nullptr && asked.operand == 0) {
    return asked.axis + (asked.axis < NormalizeAxis(hot->axis, asked.result_rank()) ? 0 : 1);
  }
  if (node.IsOneOf<Expand>() && asked.operand == 0) return asked.Broadcast();
  if (node.IsOneOf<Tile>()) return asked.OfDataIf(true);
  if (node.IsOneOf<Trilu>()) return asked.OfDataIf(asked.axis < asked.rank() - 2);
  if (node.IsOneOf<Slice>()) return PastSlice(asked);
  if (node.IsOneOf<Pad>()) return PastPad(asked);
  return asked.OfDataIf(asked.axis == 0 && node.IsOneOf<DepthToSpace, SpaceToDepth>());
}

bool WorksOnEachSample(const Question& asked) {
  if (const auto* norm = asked.node.As<BatchNormalization>()) return !norm->training_mode;
  // A pool's second result counts positions through the whole batch.
  if (asked.IsNamed({"MaxPool"})) return asked.result == 0;
  return asked.IsNamed({"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "AveragePool", "LpPool",
                        "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "InstanceNormalization",
                        "GroupNormalization", "LRN", "TreeEnsemble", "TreeEnsembleRegressor", "SVMRegressor",
                        "SVMClassifier", "TfIdfVectorizer", "MatMulNBits", "STFT"});
}

Answer PastArithmetic(const Question& asked) {
  const Node& node = asked.node;
  if (const auto* reduce = AsAny<ReduceAttributes, ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd,
                                 ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp>(node)) {
    const Tensor axes = asked.type(1).KnownValue();
    if (asked.type(1) && !axes) return std::nullopt;
    return PastReduction(asked, reduce->Resolve(asked.type(0).rank(), axes), reduce->keepdims);
  }
  if (const auto* arg = AsAny<ArgAttributes, ArgMax, ArgMin>(node)) {
    return PastReduction(asked, {asked.DataAxis(arg->axis)}, arg->keepdims);
  }
  if (const auto* norm = AsAny<LayerAttributes, LayerNormalization, RMSNormalization>(node)) {
    return *asked.Broadcast() < asked.DataAxis(norm->axis) ? asked.Broadcast() : std::nullopt;
  }
  if (const auto* product = node.As<MatMul>()) return PastProduct(asked, 1, product->transpose_b);
  if (asked.IsNamed({"MatMulInteger"})) return PastProduct(asked, 1, false);
  if (asked.IsNamed({"QLinearMatMul"})) return PastProduct(asked, 3, false);
  if (const auto* gemm = node.As<Gemm>()) {
    if (asked.operand == 2) return asked.Broadcast();
    const bool is_summed = (asked.axis == 1) != (asked.operand == 0 ? gemm->transA : !gemm->transB);
    return is_summed ? std::nullopt : Answer(asked.operand);
  }
  if (const auto* einsum = node.As<Einsum>()) return PastEinsum(asked, *einsum);
  if (const auto* cell = AsAny<RecurrentAttributes, RNN, GRU, LSTM>(node)) {
    return PastRecurrence(asked, cell->layout);
  }
  if (const auto* codes = AsAny<QuantizationAttributes, QuantizeLinear, DequantizeLinear>(node)) {
    const bool has_one_scale = Product(asked.type(1).dims()) == 1;
    return asked.OfDataIf(has_one_scale ||
                          (codes->block_size == 0 && asked.axis != asked.DataAxis(codes->axis)));
  }
  if (const auto* resize = node.As<Resize>()) {
    return asked.OfDataIf(resize->coordinate_transformation_mode < Resize::Coordinates::kTfHalfPixelForNn);
  }
  if (asked.IsNamed({"LabelEncoder", "CastLike", "CastFromString", "RegexFullMatch"})) {
    return asked.OfDataIf(true);
  }
  if (asked.IsNamed({"GridSample"})) return asked.SameIf(asked.axis == 0);
  return asked.OfDataIf(asked.axis == 0 && asked.rank() > 1 && WorksOnEachSample(asked));
}

}  // namespace

std::optional<int64_t> CarriedAxis(const Node& node, size_t operand, int64_t axis, size_t result) {
  const Question asked{node, operand, axis, result};
  const Flow flow = node.op().info().flow;
  if (flow == Flow::kElementwise) return asked.Broadcast();
  if (const auto working = WorkingAxis(asked)) return asked.OfDataIf(axis != asked.DataAxis(*working));
  return flow == Flow::kMove ? PastMovement(asked) : PastArithmetic(asked);
}

}  // namespace tensorsan
