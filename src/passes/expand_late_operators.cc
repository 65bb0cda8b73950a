#include "passes/expand_late_operators.h"

#include "ir/rewriter.h"
#include "ops/registry.h"

namespace tensorsan {

void ExpandLateOperators(Graph& graph) {
  RewriteEach(graph, [](Graph& part, Node& node) {
    const std::string_view name = node.op().name();
    if ((name != "Log1p" && name != "Expm1") || !node.operand(0)->type) return false;
    Patch patch(part, node);
    Value* x = node.operand(0);
    const auto make = [&](std::string_view op, const Values& operands) {
      return patch.Make(MakeOp(op), operands);
    };
    const auto number = [&](double value) {
      return patch.MakeConstant(Tensor::Filled(x->type.element, {}, value));
    };
    Value* one = number(1);
    if (name == "Expm1")
      return patch.Commit(
          make("Mul", {make("Tanh", {make("Mul", {x, number(0.5)})}), make("Add", {make("Exp", {x}), one})}));
    // The ratio of x to what is left of it in the sum makes up for the rounding.
    Value* sum = make("Add", {x, one});
    Value* left = make("Sub", {sum, one});
    Value* is_lost = make("Equal", {sum, one});
    Value* needs_none = make("Or", {is_lost, make("Equal", {left, x})});
    Value* ratio = make("Div", {make("Where", {needs_none, one, x}), make("Where", {needs_none, one, left})});
    return patch.Commit(make("Where", {is_lost, x, make("Mul", {make("Log", {sum}), ratio})}));
  });
}

}  // namespace tensorsan
