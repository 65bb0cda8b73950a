#include <numbers>

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

Term OneMinusSquare(Term x) { return (1 - x) * (x + 1); }

}  // namespace

void AddUnaryRules(RuleTable& rules) {
  rules.AddFlat({"Sign", "Round", "Floor", "Ceil"});
  rules.Add("Neg", [](Backward& b) { b.Give(0, -b.dy()); });
  rules.Add("Abs", [](Backward& b) { b.Give(0, b.dy() * Apply("Sign", b.x())); });
  rules.Add("Reciprocal", [](Backward& b) { b.Give(0, -b.dy() * b.y() * b.y()); });
  rules.Add("Sqrt", [](Backward& b) { b.Give(0, b.dy() / (b.y() * 2)); });
  rules.Add("Exp", [](Backward& b) { b.Give(0, b.dy() * b.y()); });
  rules.Add("Expm1", [](Backward& b) { b.Give(0, b.dy() * Apply("Exp", b.x())); });
  rules.Add("Log", [](Backward& b) { b.Give(0, b.dy() / b.x()); });
  rules.Add("Log1p", [](Backward& b) { b.Give(0, b.dy() / (b.x() + 1)); });
  rules.Add("Erf", [](Backward& b) {
    b.Give(0, b.dy() * (Apply("Exp", -(b.x() * b.x())) * (2 * std::numbers::inv_sqrtpi)));
  });
  rules.Add("Sin", [](Backward& b) { b.Give(0, b.dy() * Apply("Cos", b.x())); });
  rules.Add("Cos", [](Backward& b) { b.Give(0, -b.dy() * Apply("Sin", b.x())); });
  rules.Add("Tan", [](Backward& b) { b.Give(0, b.dy() * (b.y() * b.y() + 1)); });
  rules.Add("Asin", [](Backward& b) { b.Give(0, b.dy() / Apply("Sqrt", OneMinusSquare(b.x()))); });
  rules.Add("Acos", [](Backward& b) { b.Give(0, -b.dy() / Apply("Sqrt", OneMinusSquare(b.x()))); });
  rules.Add("Atan", [](Backward& b) { b.Give(0, b.dy() / (b.x() * b.x() + 1)); });
  rules.Add("Sinh", [](Backward& b) { b.Give(0, b.dy() * Apply("Cosh", b.x())); });
  rules.Add("Cosh", [](Backward& b) { b.Give(0, b.dy() * Apply("Sinh", b.x())); });
  rules.Add("Tanh", [](Backward& b) { b.Give(0, b.dy() * OneMinusSquare(b.y())); });
  rules.Add("Asinh", [](Backward& b) { b.Give(0, b.dy() / Apply("Cosh", b.y())); });
  rules.Add("Acosh", [](Backward& b) { b.Give(0, b.dy() / Apply("Sinh", b.y())); });
  rules.Add("Atanh", [](Backward& b) { b.Give(0, b.dy() / OneMinusSquare(b.x())); });
}

}  // namespace tensorsan
