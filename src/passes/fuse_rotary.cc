#include <algorithm>

#include "ir/rewriter.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/rotary.h"
#include "passes/match.h"
#include "passes/passes.h"

// Hides no fault: the kernel forms the same products and sums.
namespace tensorsan {
namespace {

// The first or the second value of each pair on the source's last axis.
struct Half {
  Value* source = nullptr;
  bool interleaved = false;
  bool second = false;
};

// Two values, each joined to the other as the halves of pairs.
struct Pairing {
  Value* first;
  Value* second;
  bool interleaved;
};

bool IsLastAxis(int64_t axis, const Value* value) { return axis == -1 || axis == value->type.rank() - 1; }

std::optional<int64_t> WidthOf(const Value* value) {
  if (!IsRankedFloat32(value) || value->type.rank() == 0 || !value->type.dim(-1).is_constant())
    return std::nullopt;
  return value->type.dim(-1).constant();
}

// The last axis of a Slice that takes all of the other axes, whatever their sizes.
std::optional<SliceAxis> LastAxisSliced(const Node& slice) {
  constexpr int64_t kAnySize = int64_t{1} << 62;
  std::vector<TensorType> types = {slice.operand(0)->type};
  for (Dim& dim : *types[0].shape) dim = dim.is_constant() ? dim : Dim(kAnySize);
  for (size_t i = 1; i < slice.operands().size(); ++i) {
    types.push_back(slice.operand(i) != nullptr ? TensorType::OfConstant(slice.operand(i)->type.KnownValue())
                                                : TensorType());
    if (slice.operand(i) != nullptr && !types.back()) return std::nullopt;
  }
  const std::vector<SliceAxis> axes = Slice::Resolve(types);
  for (size_t i = 0; i + 1 < axes.size(); ++i) {
    if (axes[i].step != 1 || types[0].dims()[i] != axes[i].count) return std::nullopt;
  }
  return axes.back();
}

class Matcher {
 public:
  std::vector<Node*> nodes;
  Values operands;
  bool interleaved = false;

  // x * cos + join(-b, a) * sin
  bool MatchSum(const Node& root) {
    for (const auto& [plain, turned] : BothOrders(root)) {
      nodes.clear();
      Node* straight = Take<Mul>(plain);
      Node* crossed = Take<Mul>(turned);
      if (straight == nullptr || crossed == nullptr) return false;
      for (const auto& [swapped, sin] : BothOrders(*crossed)) {
        nodes.resize(2);
        const std::optional<Pairing> pairing = swapped->HasOneUse() ? TakePairing(swapped) : std::nullopt;
        const Node* negation = pairing ? Take<Neg>(pairing->first) : nullptr;
        Value* x = negation != nullptr ? SourceOf(pairing->second, negation->operand(0), pairing->interleaved)
                                       : nullptr;
        for (const auto& [data, cos] : BothOrders(*straight)) {
          if (data == x && Accept(x, cos, sin, 1)) return true;
        }
      }
    }
    return false;
  }

  // join(a * cos - b * sin, b * cos + a * sin)
  bool MatchJoin(const Node& root) {
    const std::optional<Pairing> pairing = TakePairing(root.result());
    const Node* difference = pairing ? Take<Sub>(pairing->first) : nullptr;
    const Node* sum = pairing ? Take<Add>(pairing->second) : nullptr;
    if (difference == nullptr || sum == nullptr) return false;
    const std::array<const Node*, 4> products = {Take<Mul>(difference->operand(0)),
                                                 Take<Mul>(difference->operand(1)),
                                                 Take<Mul>(sum->operand(0)), Take<Mul>(sum->operand(1))};
    if (std::ranges::count(products, nullptr) > 0) return false;
    const auto is_summed = [&](Value* x, Value* y) {
      return std::ranges::count(BothOrders(*products[2]), std::pair(x, y)) +
                 std::ranges::count(BothOrders(*products[3]), std::pair(x, y)) >
             0;
    };
    for (const auto& [a, cos] : BothOrders(*products[0])) {
      for (const auto& [b, sin] : BothOrders(*products[1])) {
        if (a == b || !is_summed(b, cos) || !is_summed(a, sin) || (a == cos && b == sin) || b == cos)
          continue;
        if (Value* x = SourceOf(a, b, pairing->interleaved); x != nullptr && Accept(x, cos, sin, 2))
          return true;
      }
    }
    return false;
  }

 private:
  template <typename T>
  Node* Take(const Value* value) {
    Node* node = SoleProducer<T>(value);
    if (node != nullptr) nodes.push_back(node);
    return node;
  }

  // The operand of a view that only adds a last axis of size 1.
  Value* TakeColumn(const Value* value) {
    Node* view = value->HasOneUse() ? value->producer() : nullptr;
    if (view == nullptr || view->op().info().flow != Flow::kView || !view->operand(0)->type.shape)
      return nullptr;
    Dims dims = view->operand(0)->type.dims();
    dims.emplace_back(1);
    if (value->type.shape != dims) return nullptr;
    nodes.push_back(view);
    return view->operand(0);
  }

  std::optional<Pairing> TakePairing(const Value* value) {
    Node* node = value->producer();
    if (node == nullptr || !WidthOf(value)) return std::nullopt;
    const bool flattens = node->op().info().flow == Flow::kView;
    if (flattens) nodes.push_back(node);
    Node* concat = flattens ? SoleProducer<Concat>(node->operand(0)) : value->ProducerIf<Concat>();
    if (concat == nullptr || concat->operands().size() != 2 || !concat->result()->type.shape ||
        !IsLastAxis(concat->As<Concat>()->axis, concat->result())) {
      return std::nullopt;
    }
    nodes.push_back(concat);
    if (!flattens) return Pairing{concat->operand(0), concat->operand(1), false};
    Value* first = TakeColumn(concat->operand(0));
    Value* second = TakeColumn(concat->operand(1));
    if (first == nullptr || second == nullptr || !WidthOf(first)) return std::nullopt;
    Dims dims = first->type.dims();
    dims.back() = dims.back() * 2;
    return value->type.shape == dims ? std::optional(Pairing{first, second, true}) : std::nullopt;
  }

  static Half HalfOf(const Value* value) {
    const Node* node = value->producer();
    if (node == nullptr || !node->IsOneOf<Slice, Split>() || !WidthOf(value)) return {};
    Value* source = node->operand(0);
    const int64_t half = *WidthOf(value);
    if (half == 0 || WidthOf(source) != 2 * half) return {};
    if (node->As<Split>() != nullptr)
      return node->results().size() == 2 ? Half{source, false, value == node->result(1)} : Half();
    const std::optional<SliceAxis> axis = LastAxisSliced(*node);
    if (!axis || axis->step < 1 || axis->step > 2) return {};
    const bool second = axis->start == (axis->step == 2 ? 1 : half);
    return second || axis->start == 0 ? Half{source, axis->step == 2, second} : Half();
  }

  // The value that `a` and `b` are the first and the second halves of.
  Value* SourceOf(const Value* a, const Value* b, bool is_interleaved) {
    const Half first = HalfOf(a);
    const Half second = HalfOf(b);
    interleaved = is_interleaved;
    const bool fits = first.source == second.source && !first.second && second.second &&
                      first.interleaved == interleaved && second.interleaved == interleaved;
    return fits ? first.source : nullptr;
  }

  bool Accept(Value* x, Value* cos, Value* sin, int64_t values_per_entry) {
    operands = {x, cos, sin};
    const int64_t entries = *WidthOf(x) / values_per_entry;
    return WidthOf(cos) == entries && WidthOf(sin) == entries;
  }
};

bool FuseRotaryAt(Graph& graph, Node& root) {
  if (!root.IsOneOf<Add, Concat>() && root.op().info().flow != Flow::kView) return false;
  Matcher matcher;
  if (!WidthOf(root.result()) ||
      !(root.As<Add>() != nullptr ? matcher.MatchSum(root) : matcher.MatchJoin(root)))
    return false;
  std::erase(matcher.nodes, &root);
  std::ranges::sort(matcher.nodes, {}, &Node::id);
  Patch patch(graph, root, matcher.nodes);
  return patch.Commit(patch.Make(Rotary{matcher.interleaved}, matcher.operands));
}

}  // namespace

void FuseRotary(Graph& graph) { RewriteEach(graph, FuseRotaryAt); }

}  // namespace tensorsan
