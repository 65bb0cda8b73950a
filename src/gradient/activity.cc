#include "gradient/activity.h"

#include <algorithm>

#include "gradient/rule_table.h"
#include "ops/control_flow.h"

namespace tensorsan {
namespace {

bool MakesCodes(const Node& node, const std::vector<bool>& operands) {
  const std::string_view op = node.op().name();
  if (op == "QuantizeLinear" || op == "DynamicQuantizeLinear") return true;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] && !MayBeFloat(node.operand(i)->type)) return true;
  }
  return false;
}

// Grows `active`, which marks values of `graph`, along its nodes.
void Propagate(const Graph& graph, std::vector<bool>& active) {
  for (const Node* node : graph.nodes()) {
    const std::vector<bool> operands = ActiveOperands(*node, active);
    if (std::ranges::count(operands, true) == 0 || GradientRules().IsFlat(node->op().name())) continue;
    const Values& results = node->results();
    if (node->regions().empty()) {
      for (const Value* result : results) {
        if (MayBeFloat(result->type)) active[result->id()] = true;
      }
      if (MakesCodes(*node, operands)) active[results[0]->id()] = true;
    }
    const bool loops = node->As<Loop>() != nullptr;
    for (size_t region = 0; region < node->regions().size(); ++region) {
      const std::vector<bool> inside = ActiveInRegion(*node, region, operands);
      for (size_t i = 0; i < results.size(); ++i) {
        const bool passes_through = loops && i < Loop::CarriedCount(*node) && operands[2 + i];
        if (passes_through || inside[node->region(region).outputs()[i + (loops ? 1 : 0)]->id()])
          active[results[i]->id()] = true;
      }
    }
  }
}

}  // namespace

bool MayBeFloat(const TensorType& type) { return !type || IsFloat(type.element); }

std::vector<bool> ActiveValues(const Graph& graph, const Values& sources) {
  std::vector<bool> active(graph.value_id_limit());
  for (const Value* source : sources) active[source->id()] = true;
  Propagate(graph, active);
  return active;
}

std::vector<bool> ActiveInRegion(const Node& node, size_t region, const std::vector<bool>& operands) {
  const Graph& body = node.region(region);
  std::vector<bool> active(body.value_id_limit());
  size_t position = node.FirstCapture(region);
  for (const Value* capture : body.captures()) active[capture->id()] = operands[position++];
  const size_t carried = node.As<Loop>() != nullptr ? Loop::CarriedCount(node) : 0;
  const auto state = [&](size_t i) { return body.arguments()[2 + i]; };
  // Searching for a fixed point at every level of nested loops would take exponential time.
  const bool nests = std::ranges::any_of(body.nodes(), [](const Node* n) { return !n->regions().empty(); });
  for (size_t i = 0; i < carried; ++i)
    active[state(i)->id()] = operands[2 + i] || (nests && MayBeFloat(state(i)->type));
  for (bool changed = true; changed;) {
    Propagate(body, active);
    changed = false;
    for (size_t i = 0; i < carried; ++i) {
      if (active[state(i)->id()] || !active[body.outputs()[1 + i]->id()]) continue;
      active[state(i)->id()] = changed = true;
    }
  }
  return active;
}

std::vector<bool> ActiveOperands(const Node& node, const std::vector<bool>& active) {
  const OpInfo& info = node.op().info();
  std::vector<bool> operands(node.operands().size());
  for (size_t i = 0; i < operands.size(); ++i) {
    // The data of Unique and the operands of Range decide a shape, and are still data.
    const bool is_size = info.shape_operands.Contains(i) && i > 0 && info.name != "Range";
    const bool steers = info.index_operands.Contains(i) || is_size;
    const bool gives_type = i == 1 && info.name == "CastLike";
    operands[i] = node.operand(i) != nullptr && active[node.operand(i)->id()] && !steers && !gives_type;
  }
  return operands;
}

}  // namespace tensorsan
