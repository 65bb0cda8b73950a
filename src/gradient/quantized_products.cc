#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

// The range counts as fixed, and nothing is clipped.
void DynamicQuantizeRule(Backward& b) {
  if (b.Has(0)) b.Give(0, b.dy() / b.Of(b.MakeNode(b.node().op(), {b.x()}, 3)->result(1)));
}

// The product with the identity is the matrix that the codes stand for.
void NBitsRule(Backward& b) {
  b.Refuse({1, 2, 3, 4}, "the scales of MatMulNBits");
  if (b.Wants(5)) b.GiveBroadcast(5, b.dy());
  if (!b.Wants(0)) return;
  Values operands = b.node().operands();
  operands.resize(std::min<size_t>(operands.size(), 5));
  operands[0] = Eye(SizeAlong(b.x(), -1), b.x());
  b.Give(0, Apply("MatMul", b.dy(), SwapLast(b(b.node().op(), operands))));
}

}  // namespace

void AddQuantizedProductRules(RuleTable& rules) {
  rules.Add("DynamicQuantizeLinear", DynamicQuantizeRule);
  rules.Add("MatMulNBits", NBitsRule);
}

}  // namespace tensorsan
