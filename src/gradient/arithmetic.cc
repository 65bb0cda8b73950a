#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

void GiveToAll(Backward& b, Term gradient) {
  for (size_t i = 0; i < b.operand_count(); ++i) {
    if (b.Wants(i)) b.GiveBroadcast(i, gradient);
  }
}

void SubRule(Backward& b) {
  if (b.Wants(0)) b.GiveBroadcast(0, b.dy());
  if (b.Wants(1)) b.Give(1, -SumAs(b.dy(), b.x(1)));
}

void MulRule(Backward& b) {
  for (const size_t i : {0, 1}) {
    if (b.Wants(i)) b.GiveBroadcast(i, b.dy() * b.x(1 - i));
  }
}

void DivRule(Backward& b) {
  const Term share = b.dy() / b.x(1);
  if (b.Wants(0)) b.GiveBroadcast(0, share);
  if (b.Wants(1)) b.Give(1, -SumAs(share * b.y(), b.x(1)));
}

void ModRule(Backward& b) {
  if (b.Wants(0)) b.GiveBroadcast(0, b.dy());
  if (b.Wants(1)) b.GiveBroadcast(1, b.dy() * Apply("Round", (b.y() - b.x()) / b.x(1)));
}

Term SlopeOfPower(Term base, Term exponent) {
  if (const Tensor& known = exponent.type().constant; known && known.size() == 1) {
    const double power = known.FloatAt(0);
    if (power == 0 || power == 1) return Number(power, base);
    return (power == 2 ? base : Apply("Pow", base, power - 1)) * power;
  }
  // x^0 is flat at 0 too, where x^-1 is infinite.
  const Term power = CastAs(exponent, base);
  return power * Apply("Pow", base, Drop(Apply("Equal", power, 0), power - 1));
}

void PowRule(Backward& b) {
  if (b.Wants(0)) b.GiveBroadcast(0, b.dy() * SlopeOfPower(b.x(), b.x(1)));
  if (!b.Wants(1)) return;
  const Term base = Select(Apply("Equal", b.x(), 0), Number(1, b.x()), b.x());  // 0^x is flat.
  b.GiveBroadcast(1, CastAs(b.dy() * b.y() * Apply("Log", base), b.x(1)));
}

// Operands that tie share the gradient.
void ExtremeRule(Backward& b) {
  Terms wins;
  Term winners;
  for (size_t i = 0; i < b.operand_count(); ++i) {
    wins.push_back(Apply("Equal", b.x(i), b.y()));
    const Term count = CastAs(wins.back(), b.y());
    winners = i == 0 ? count : winners + count;
  }
  const Term share = b.dy() / Apply("Max", winners, 1);
  for (size_t i = 0; i < b.operand_count(); ++i) {
    if (b.Wants(i)) b.GiveBroadcast(i, Keep(wins[i], share));
  }
}

}  // namespace

void AddArithmeticRules(RuleTable& rules) {
  rules.Add("Add", [](Backward& b) { GiveToAll(b, b.dy()); });
  rules.Add("Sum", [](Backward& b) { GiveToAll(b, b.dy()); });
  rules.Add("Mean", [](Backward& b) { GiveToAll(b, b.dy() / static_cast<double>(b.operand_count())); });
  rules.Add("Sub", SubRule);
  rules.Add("Mul", MulRule);
  rules.Add("Div", DivRule);
  rules.Add("Mod", ModRule);
  rules.Add("Pow", PowRule);
  rules.Add("Max", ExtremeRule);
  rules.Add("Min", ExtremeRule);
}

}  // namespace tensorsan
