#include <algorithm>
#include <unordered_map>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/cast.h"
#include "ops/convolution.h"
#include "ops/logic.h"
#include "ops/matmul.h"
#include "ops/rounding.h"
#include "passes/passes.h"
#include "tensor/convert.h"

// A value is rounded only where the file casts it, and where it leaves the arithmetic: at an output, a region
// or a comparison. So this hides an overflow in between. The sanitizer runs a simulation, which it leaves
// alone.
namespace tensorsan {
namespace {

using enum ElementType;

// A smaller weight stays in the cache, where float32 is faster.
constexpr int64_t kLeastNarrowWeight = 1 << 15;
constexpr int64_t kLeastNarrowFilters = (1 << 16) + 1;  // Fewer can take in a batch norm's scales.

bool IsNarrow(const Value* value) {
  return value != nullptr && (value->type.element == kF16 || value->type.element == kBF16);
}

class Widener {
 public:
  explicit Widener(Graph& graph) : graph_(graph) {}

  void Run() {
    for (Node* node : graph_.nodes()) {
      if (node->erased()) continue;
      RefreshTypes(*node);
      if (IsProduct(*node)) ReadWeightAsStored(*node);
      Visit(*node);
    }
    for (Node* node : left_) {
      if (!node->erased()) EraseIfUnused(graph_, node);
    }
  }

 private:
  // What a narrow value is in float32.
  struct Twin {
    Value* value = nullptr;
    Value* rounded = nullptr;  // Once something has needed it. It may be `value` itself.
    bool is_computed = false;  // The narrow value is made from it, and not the other way round.
  };

  static bool IsProduct(const Node& node) { return node.IsOneOf<MatMul, Gemm, Conv>(); }

  static bool IsLargeWeight(const Node& product, const Value* value) {
    if (!IsNarrow(value)) return false;
    const Tensor& weight = value->type.constant;
    if (product.As<Conv>() != nullptr) return weight.size() >= kLeastNarrowFilters;
    return weight.rank() == 2 && weight.size() >= kLeastNarrowWeight;
  }

  void ReadWeightAsStored(Node& product) {
    Node* cast = product.operand(1)->ProducerIf<Cast>();
    if (cast == nullptr || product.result()->type.element != kF32 ||
        !IsLargeWeight(product, cast->operand(0)))
      return;
    product.SetOperand(1, cast->operand(0));
    left_.push_back(cast);
  }

  // New nodes stand for `user`, and go before it.
  Value* Wide(Node& user, Value* narrow, bool rounded) {
    Builder builder(graph_, user.origins, &user);
    Twin& twin = twins_[narrow];
    if (twin.value == nullptr) {
      const Tensor& constant = narrow->type.constant;
      twin.value =
          constant ? builder.MakeConstant(Convert(constant, kF32)) : builder.Make(Cast{kF32}, {narrow});
      twin.rounded = twin.value;
      constant.ReleasePages();
      if (narrow->producer() != nullptr) left_.push_back(narrow->producer());
      left_.push_back(twin.value->producer());
    }
    if (rounded && twin.rounded == nullptr)
      twin.rounded = builder.Make(RoundTo{narrow->type.element}, {twin.value});
    return rounded ? twin.rounded : twin.value;
  }

  bool IsComputedWide(const Value* value) const {
    const auto twin = twins_.find(value);
    return twin != twins_.end() && twin->second.is_computed;
  }

  // Tables and caches are moved as they are stored.
  bool MovesStoredValues(const Node& node) const {
    const Flow flow = node.op().info().flow;
    if (flow != Flow::kMove && flow != Flow::kView && flow != Flow::kShapeOf) return false;
    const auto is_stored = [&](const Value* value) {
      return IsNarrow(value) && !IsComputedWide(value) && !value->type.constant;
    };
    return std::ranges::any_of(node.operands(), is_stored) ||
           std::ranges::none_of(node.operands(), [&](const Value* value) { return IsComputedWide(value); });
  }

  void Visit(Node& node) {
    const auto is_typed = [](const Value* value) { return !!value->type; };
    if (!std::ranges::all_of(node.results(), is_typed) || node.op().has_regions()) return;
    if (node.IsOneOf<Cast, CastLike>()) return VisitCast(node);
    const bool keeps_types = node.op().info().draws || node.As<RoundTo>() != nullptr ||
                             node.op().name() == "BitCast" ||
                             node.op().name().find("uantize") != std::string_view::npos;
    if (keeps_types || std::ranges::none_of(node.operands(), IsNarrow) || MovesStoredValues(node)) return;
    const bool is_product = IsProduct(node);
    if (is_product && !IsNarrow(node.operand(0))) return;
    const bool decides = std::ranges::none_of(node.results(), IsNarrow) &&
                         node.op().info().flow != Flow::kShapeOf && node.As<IsNaN>() == nullptr;
    Values operands = node.operands();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (IsNarrow(operands[i]) && !(is_product && i == 1 && IsLargeWeight(node, operands[i])))
        operands[i] = Wide(node, operands[i], decides);
    }
    Node* wide = Builder(graph_, node.origins, &node).MakeNode(node.op(), operands, node.results().size());
    const auto corresponds = [](const Value* old, const Value* made) {
      return made->type.element == (IsNarrow(old) ? kF32 : old->type.element);
    };
    if (std::ranges::equal(node.results(), wide->results(), corresponds))
      return Replace(node, wide->results(), false);
    graph_.Erase(wide);
  }

  void VisitCast(Node& node) {
    Value* source = node.operand(0);
    const ElementType to = node.result()->type.element;
    if (source->type.constant || !source->type || source->type.element == kF64 ||
        source->type.element == kString || IsTiny(to))
      return;
    Builder builder(graph_, node.origins, &node);
    if (IsComputedWide(source)) source = Wide(node, source, true);
    if (!IsNarrow(node.result())) {
      if (source == node.operand(0)) return;
      return Replace(node, {to == kF32 ? source : builder.Make(Cast{to}, {source})}, true);
    }
    // A wide integer would be rounded twice on its way to bfloat16.
    if (to == kBF16 && ByteWidth(source->type.element) > 2 && source->type.element != kF32) return;
    if (source->type.element != kF32) source = builder.Make(Cast{kF32}, {source});
    Value* rounded = builder.Make(RoundTo{to}, {source});
    left_.push_back(rounded->producer());
    Replace(node, {rounded}, true, source);
  }

  // A narrow result lives on as a cast of its twin, or of `cast_from`, until nothing reads it.
  void Replace(Node& node, const Values& made, bool is_rounded, Value* cast_from = nullptr) {
    Builder builder(graph_, node.origins, &node);
    for (size_t i = 0; i < made.size(); ++i) {
      Value* old = node.result(i);
      Value* replacement = made[i];
      if (IsNarrow(old)) {
        replacement = builder.Make(Cast{old->type.element}, {cast_from != nullptr ? cast_from : made[i]});
        twins_[replacement] = {made[i], is_rounded ? made[i] : nullptr, true};
        left_.push_back(replacement->producer());
      }
      if (replacement->name.empty()) replacement->name = old->name;
      graph_.ReplaceUses(old, replacement);
    }
    for (const Value* operand : node.operands()) {
      if (operand != nullptr && operand->producer() != nullptr) left_.push_back(operand->producer());
    }
    graph_.Erase(&node);
  }

  Graph& graph_;
  std::unordered_map<const Value*, Twin> twins_;
  std::vector<Node*> left_;  // These may end up unused.
};

}  // namespace

void WidenFloats(Graph& graph) {
  ForEachGraph(graph, [](Graph& part) { Widener(part).Run(); });
}

}  // namespace tensorsan
