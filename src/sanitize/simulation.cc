#include "sanitize/simulation.h"

#include <algorithm>
#include <unordered_map>

#include "ir/inference.h"
#include "ops/elementwise.h"
#include "ops/generators.h"
#include "ops/guard.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/rounding.h"
#include "sanitize/explain.h"

namespace tensorsan {
namespace {

bool IsNarrow(ElementType type) { return type == ElementType::kF16 || type == ElementType::kBF16; }

// Such a weight is only stored in 16 bits.
bool IsWidenedAtOnce(const Value* value) {
  return IsNarrow(value->type.element) && value->type.constant &&
         std::ranges::all_of(value->uses(), [](const Use& use) {
           return use.user->As<Cast>() != nullptr && !IsNarrow(use.user->As<Cast>()->to);
         });
}

bool HasNarrowFloats(const Graph& graph) {
  const auto any_narrow = [](const Values& values) {
    return std::ranges::any_of(
        values, [](const Value* value) { return IsNarrow(value->type.element) && !IsWidenedAtOnce(value); });
  };
  return any_narrow(graph.arguments()) || std::ranges::any_of(graph.nodes(), [&](const Node* node) {
           return any_narrow(node->results()) || std::ranges::any_of(node->regions(), [](const auto& region) {
                    return HasNarrowFloats(*region);
                  });
         });
}

// Such a node's results are rounded if its operands are.
bool OnlySelects(const Node& node) {
  const Flow flow = node.op().info().flow;
  return node.op().has_regions() || (flow != Flow::kMix && flow != Flow::kElementwise) ||
         node.IsOneOf<Relu, Neg, Abs, Where, Clip, Maximum, Minimum, MaxPool, ReduceMax, ReduceMin, Guard>();
}

class Narrower {
 public:
  Narrower(Simulation& simulation, ElementType as, bool clamp)
      : simulation_(simulation), as_(as), clamp_(clamp) {}

  void NarrowModel() {
    Graph& graph = *simulation_.model.graph;
    for (size_t i = 0; i < graph.arguments().size(); ++i) {
      const Port& port = simulation_.model.inputs[i];
      const auto kind = port.default_value ? Origin::Kind::kWeight : Origin::Kind::kInput;
      sources_[graph.arguments()[i]].origin = std::make_shared<Origin>(Origin{kind, port.name});
    }
    Narrow(graph);
    InferTypes(graph);
  }

 private:
  // An input or a weight. It is rounded just before its first use, so that few copies live at once.
  struct Source {
    OriginPtr origin;
    Value* rounded = nullptr;
  };

  // The type that a value is stored in, or kUnknown if that is not 16 bits wide.
  ElementType StoredType(const Value* value) const {
    const ElementType declared = value->type.element;
    if (IsNarrow(as_)) return declared == ElementType::kF32 || !value->type ? as_ : ElementType::kUnknown;
    if (const auto guess = guessed_.find(value); guess != guessed_.end()) return guess->second;
    return IsNarrow(declared) ? declared : ElementType::kUnknown;
  }

  Value* Round(Graph& graph, Node* anchor, Value* value, const OriginPtr& origin, const Tensor& constant) {
    RoundTo op{.to = as_ == ElementType::kF32 ? as_ : StoredType(value), .clamp = clamp_ && constant};
    if (IsNarrow(op.to)) {
      const Headroom gauge{origin, op.to, constant ? PeakOf(constant) : 0};
      constant.ReleasePages();
      if (!constant) op.gauge = std::ssize(simulation_.gauges);
      if (op.clamp && op.RoundMantissa(static_cast<float>(gauge.peak)) > LargestFinite(op.to)) {
        // Clamping the bound of a Clip changes nothing that the type could hold.
        const bool is_bound = anchor != nullptr && anchor->As<Clip>() != nullptr &&
                              anchor->operand(0) != value && value->HasOneUse();
        if (!is_bound) simulation_.clamps.push_back({origin.get(), ExplainClamp(*origin, constant, op.to)});
      } else {
        simulation_.gauges.push_back(gauge);
      }
    }
    Node* node = graph.Insert(anchor, op, {value}, 1);
    node->origins = {origin};
    node->result()->name = value->name;
    node->result()->type = value->type;
    return node->result();
  }

  Value* RoundedSource(Graph& graph, Node* user, Value* value) {
    const auto source = sources_.find(value);
    if (source == sources_.end() || !IsNarrow(StoredType(value))) return value;
    Value*& rounded = source->second.rounded;
    if (rounded == nullptr) rounded = Round(graph, user, value, source->second.origin, value->type.constant);
    return rounded;
  }

  void RoundResults(Graph& graph, Node& node, Node* next) {
    Tensor constant = node.As<ConstantOfShape>() != nullptr ? node.As<ConstantOfShape>()->value : Tensor();
    if (node.As<Cast>() != nullptr && IsWidenedAtOnce(node.operand(0)))
      constant = node.operand(0)->type.constant;
    for (Value* result : node.results()) {
      if (!IsNarrow(StoredType(result)) || result->uses().empty()) continue;
      const std::vector<Use> uses = result->uses();
      Value* rounded = Round(graph, next, result, node.origins.front(), constant);
      if (guessed_.contains(result)) guessed_[rounded] = guessed_[result];
      for (const Use& use : uses) use.user->SetOperand(use.operand, rounded);
    }
  }

  // Behind an operand of unknown rank, types are unknown too. Most operators keep that of their first float.
  void GuessTypes(const Node& node) {
    const auto first = std::ranges::find_if(node.operands(), [&](const Value* operand) {
      return operand != nullptr && IsNarrow(StoredType(operand));
    });
    for (const Value* result : node.results()) {
      if (!result->type && first != node.operands().end()) guessed_[result] = StoredType(*first);
    }
  }

  // The rounding that follows does the cast's work, and sees the value before it.
  static Node* WidenCast(Graph& graph, Node* node) {
    const auto* cast = node->As<Cast>();
    if (cast == nullptr || !IsNarrow(cast->to)) return node;
    Node* wide = graph.Insert(node, Cast{ElementType::kF32}, node->operands(), 1);
    wide->origins = node->origins;
    wide->result()->name = node->result()->name;
    wide->result()->type = node->result()->type;
    graph.ReplaceUses(node->result(), wide->result());
    graph.Erase(node);
    return wide;
  }

  // The values keep their declared types until the whole model is done.
  void Narrow(Graph& graph) {
    const std::vector<Node*> nodes = graph.nodes();
    for (size_t position = 0; position < nodes.size(); ++position) {
      Node* node = WidenCast(graph, nodes[position]);
      if (node->As<Constant>() != nullptr) {
        sources_[node->result()].origin = node->origins.front();
        continue;
      }
      for (size_t i = 0; i < node->operands().size(); ++i) {
        // Converters leave a Resize's scales in float32.
        if (IsNarrow(as_) && node->op().info().shape_operands.Contains(i)) continue;
        node->SetOperand(i, RoundedSource(graph, node, node->operand(i)));
      }
      for (const auto& region : node->regions()) Narrow(*region);
      GuessTypes(*node);
      if (!OnlySelects(*node))
        RoundResults(graph, *node, position + 1 < nodes.size() ? nodes[position + 1] : nullptr);
    }
    Values outputs = graph.outputs();
    for (Value*& output : outputs) output = RoundedSource(graph, nullptr, output);
    graph.SetOutputs(outputs);
  }

  Simulation& simulation_;
  ElementType as_;
  bool clamp_;
  std::unordered_map<const Value*, Source> sources_;
  std::unordered_map<const Value*, ElementType> guessed_;
};

}  // namespace

bool HasNarrowFloats(const Model& model) { return HasNarrowFloats(*model.graph); }

Simulation Simulate(const Model& model, ElementType as, bool clamp) {
  Simulation simulation{
      .model = {model.path, model.format, model.producer, model.inputs, model.outputs, model.graph->Clone()}};
  Narrower(simulation, as, clamp).NarrowModel();
  return simulation;
}

}  // namespace tensorsan
