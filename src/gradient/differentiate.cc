#include "gradient/differentiate.h"

#include <algorithm>

#include "gradient/activity.h"
#include "gradient/rule_table.h"
#include "ir/inference.h"

namespace tensorsan {
namespace {

Provenance OriginsOf(const Value& value) {
  if (value.producer() != nullptr) return value.producer()->origins;
  return {std::make_shared<Origin>(Origin{.kind = Origin::Kind::kInput, .name = value.name})};
}

// The cotangent of a quantiser's codes is a float, which only these nodes' rules allow for.
bool PassesCodes(const Node& node) {
  const OpInfo& info = node.op().info();
  return info.flow == Flow::kView || info.flow == Flow::kMove || info.name == "DequantizeLinear";
}

class ReverseSweep {
 public:
  ReverseSweep(Graph& graph, const GradientRequest& request)
      : graph_(graph),
        lenient_(request.lenient),
        active_(ActiveValues(graph, request.with_respect_to)),
        cotangents_(graph.value_id_limit()) {}

  void Seed(Value* value, Value* seed) {
    if (!active_[value->id()]) return;
    Speller s(graph_, OriginsOf(*value));
    Accumulate(s, value, seed != nullptr ? seed : Fill(Sizes(s.Of(value)), 1, s.Of(value)));
  }

  void Visit(const Node& node) {
    Values cotangents;
    for (const Value* result : node.results()) cotangents.push_back(cotangents_[result->id()]);
    const std::vector<bool> wanted = ActiveOperands(node, active_);
    if (std::ranges::count(cotangents, nullptr) == std::ssize(cotangents)) return;
    if (std::ranges::count(wanted, true) == 0 || GradientRules().IsFlat(node.op().name())) return;
    Backward backward(graph_, node, std::move(cotangents), wanted, lenient_);
    try {
      RunRule(backward);
    } catch (const Error& error) {
      if (lenient_ && error.kind() != ErrorKind::kInternal) return;
      throw error.Within(Format("cannot differentiate {}", Describe(node)),
                         "take the gradient of a value before this node, or with respect to one after it");
    }
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (backward.gradients()[i] != nullptr) Accumulate(backward, node.operand(i), backward.gradients()[i]);
    }
  }

  Value* GradientOf(Value* value) {
    if (cotangents_[value->id()] != nullptr) return cotangents_[value->id()];
    Speller s(graph_, OriginsOf(*value));
    return ZerosLike(s.Of(value));
  }

 private:
  static void RunRule(Backward& b) {
    const GradientRule rule = GradientRules().Find(b.node().op().name());
    if (rule == nullptr) FailWithoutRule(b.node().op().name());
    for (size_t i = 0; i < b.operand_count(); ++i) {
      if (b.Wants(i) && !MayBeFloat(b.x(i).type()) && !PassesCodes(b.node()))
        FailWithoutRule(Format("{} on quantised values", b.node().op().name()));
    }
    // A rule may count on operands and attributes that fit together.
    if (b.node().regions().empty() && !b.y().type()) ApplyShapeRule(b.node());
    rule(b);
  }

  void Accumulate(Speller& s, Value* value, Value* cotangent) {
    // A region may have hidden the type, which the next rule needs.
    if (!cotangent->type && IsFloat(value->type.element)) cotangent = CastAs(s.Of(cotangent), s.Of(value));
    if (!cotangent->type.shape && value->type.shape) cotangent = ReshapedAs(s.Of(cotangent), s.Of(value));
    Value*& total = cotangents_[value->id()];
    total = total == nullptr ? cotangent : s.Of(total) + s.Of(cotangent);
  }

  Graph& graph_;
  bool lenient_;
  std::vector<bool> active_;
  Values cotangents_;
};

void RequireFloats(const Values& values) {
  for (const Value* value : values) {
    if (MayBeFloat(value->type)) continue;
    throw Error(ErrorKind::kInvalid,
                Format("{} is {}, and only floats have gradients", Quoted(value->name), value->type.element),
                "choose a float value, such as one that is computed from it or that it is computed from");
  }
}

}  // namespace

Values Differentiate(Graph& graph, const GradientRequest& request) {
  RequireFloats(request.of);
  RequireFloats(request.with_respect_to);
  const std::vector<Node*> forward = graph.nodes();
  ReverseSweep sweep(graph, request);
  for (size_t i = 0; i < request.of.size(); ++i)
    sweep.Seed(request.of[i], i < request.seeds.size() ? request.seeds[i] : nullptr);
  for (size_t i = forward.size(); i-- > 0;) sweep.Visit(*forward[i]);
  Values gradients;
  for (Value* value : request.with_respect_to) gradients.push_back(sweep.GradientOf(value));
  return gradients;
}

}  // namespace tensorsan
