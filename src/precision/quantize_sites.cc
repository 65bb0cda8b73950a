#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/rewriter.h"
#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/convolution.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/pooling.h"
#include "passes/transposes.h"
#include "precision/quantize_plan.h"
#include "sanitize/screen.h"

// Only what a product with weights reads or makes gets a scale. So attention scores, and the masks that are
// added to them, never do.
namespace tensorsan {
namespace {

// A smaller table saves nothing worth three more nodes.
constexpr int64_t kShortestTableRow = 16;
constexpr int64_t kSmallestTable = 4096;

// Sums of this many products of a byte and a weight still fit an int32, beside a bias.
constexpr int64_t kLongestInt8Row = 1 << 16;

bool IsWeight(const Tensor& tensor) {
  return tensor.element() == ElementType::kF32 && tensor.size() > 0 && !HoldsNonFinite(tensor);
}

bool LeavesGraph(const Value* value) {
  return std::ranges::any_of(value->uses(), [](const Use& use) { return !use.user->op(); });
}

// ONNX Runtime's optimiser moves a DequantizeLinear past such nodes, and aborts if it arrives at a subgraph.
bool MovesIntoSubgraph(const Value* value) {
  return std::ranges::any_of(value->uses(), [](const Use& use) {
    const Node& user = *use.user;
    if (!user.op()) return false;
    if (!user.regions().empty()) return use.operand >= user.FirstCapture(0);
    const Flow flow = user.op().info().flow;
    const bool moves = flow == Flow::kMove || flow == Flow::kView || user.As<MaxPool>() != nullptr;
    return moves && use.operand == 0 && MovesIntoSubgraph(user.result());
  });
}

class SiteFinder {
 public:
  explicit SiteFinder(const QuantizeOptions& options) : plan_{options} {}

  void Visit(const Node& node, size_t place) {
    Site site{.node = &node, .place = place};
    if (node.As<MaxPool>() != nullptr) CarryThrough(node);
    if (TakeMatrixProduct(site) || TakeConvolution(site) || TakeTable(site) || TakeSum(site))
      plan_.sites.push_back(std::move(site));
  }

  QuantizationPlan Finish() { return std::move(plan_); }

 private:
  bool is_static() const { return plan_.options.scheme == Scheme::kStaticInt8; }

  bool HasRoomFor(int64_t row_length) const {
    return plan_.options.scheme == Scheme::kInt4Weights || row_length <= kLongestInt8Row;
  }

  static void TakeWeights(Site& site, const Value* weights) {
    site.weights = weights->type.constant;
    site.weights_name = weights->name;
  }

  bool TakeMatrixProduct(Site& site) {
    const Node& node = *site.node;
    if (!node.IsOneOf<MatMul, Gemm>()) return false;
    const auto* gemm = node.As<Gemm>();
    const Value* weights = node.operand(1);
    site.outputs_first = gemm != nullptr && gemm->transB;
    // A table that is also the last layer's weights is read through a Transpose.
    if (const auto transposed = AsTransposed(weights); transposed && transposed->order == Order{1, 0}) {
      weights = transposed->source;
      site.outputs_first = !site.outputs_first;
    }
    const Tensor& matrix = weights->type.constant;
    if (matrix.rank() != 2 || !IsWeight(matrix) || !HasRoomFor(matrix.shape()[site.outputs_first ? 1 : 0]))
      return false;
    TakeWeights(site, weights);
    site.inputs = {OperandOf(node, 0, gemm != nullptr && gemm->transA ? 0 : -1)};
    return true;
  }

  bool TakeConvolution(Site& site) {
    const Node& node = *site.node;
    if (node.As<Conv>() == nullptr || plan_.options.scheme == Scheme::kInt4Weights) return false;
    const Tensor& filters = node.operand(1)->type.constant;
    if (filters.rank() < 3 || !IsWeight(filters) || !HasRoomFor(filters.size() / filters.shape()[0]))
      return false;
    if (filters.shape()[0] % node.As<Conv>()->group != 0) return false;
    TakeWeights(site, node.operand(1));
    site.inputs = {OperandOf(node, 0, 1)};
    if (is_static()) site.result = ResultOf(*WithActivation(&node));
    return true;
  }

  static bool TakeTable(Site& site) {
    const Node& node = *site.node;
    if (node.As<Gather>() == nullptr) return false;
    const Tensor& table = node.operand(0)->type.constant;
    const int64_t axis = node.As<Gather>()->axis;
    if (table.rank() != 2 || (axis != 0 && axis != -2)) return false;
    if (table.shape()[1] < kShortestTableRow || table.size() < kSmallestTable || !IsWeight(table))
      return false;
    site.kind = Site::Kind::kTable;
    TakeWeights(site, node.operand(0));
    return true;
  }

  bool TakeSum(Site& site) {
    const Node& node = *site.node;
    if (node.As<Add>() == nullptr || !carried_.contains(node.operand(0)) ||
        !carried_.contains(node.operand(1)))
      return false;
    const TensorType& first = node.operand(0)->type;
    const TensorType& second = node.operand(1)->type;
    if (first.shape && second.shape && first.rank() != second.rank()) return false;
    site.result = ResultOf(*WithActivation(&node));
    if (!site.result) return false;
    site.kind = Site::Kind::kSum;
    site.inputs = {OperandOf(node, 0, 1), OperandOf(node, 1, 1)};
    return true;
  }

  // The greatest code is the code of the greatest value, so with one scale a pool needs no floats.
  void CarryThrough(const Node& pool) {
    const auto input = carried_.find(pool.operand(0));
    if (input == carried_.end()) return;
    const size_t leader = input->second;
    if (const std::optional<size_t> result = ResultOf(pool)) plan_.activations[*result].leader = leader;
  }

  size_t Intern(const Value* value, Activation activation) {
    const auto [entry, is_new] = known_.emplace(std::pair(value, activation.axis), plan_.activations.size());
    if (is_new) plan_.activations.push_back(std::move(activation));
    return entry->second;
  }

  size_t OperandOf(const Node& node, size_t operand, int64_t axis) {
    return Intern(node.operand(operand), {&node, operand, axis});
  }

  // An output is better left unrounded.
  std::optional<size_t> ResultOf(const Node& node) {
    if (LeavesGraph(node.result()) || MovesIntoSubgraph(node.result())) return std::nullopt;
    return carried_[node.result()] = Intern(node.result(), {&node, std::nullopt, 1});
  }

  QuantizationPlan plan_;
  std::map<std::pair<const Value*, int64_t>, size_t> known_;
  std::unordered_map<const Value*, size_t> carried_;  // The tensors that stay 8-bit between layers.
};

}  // namespace

std::vector<Place> PlacesOf(Graph& graph) {
  std::vector<Place> places;
  ForEachGraph(graph, [&](Graph& part) {
    for (Node* node : part.nodes()) places.push_back({&part, node});
  });
  return places;
}

const Node* WithActivation(const Node* node) {
  if (!node->result()->HasOneUse()) return node;
  const Use use = node->result()->uses().front();
  return use.operand == 0 && use.user->IsOneOf<Relu, Clip>() ? use.user : node;
}

QuantizationPlan FindSites(Graph& graph, const QuantizeOptions& options) {
  SiteFinder finder(options);
  const std::vector<Place> places = PlacesOf(graph);
  for (size_t place = 0; place < places.size(); ++place) finder.Visit(*places[place].node, place);
  return finder.Finish();
}

}  // namespace tensorsan
