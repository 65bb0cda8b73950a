#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

void WhereRule(Backward& b) {
  if (b.Wants(1)) b.GiveBroadcast(1, Keep(b.x(), b.dy()));
  if (b.Wants(2)) b.GiveBroadcast(2, Drop(b.x(), b.dy()));
}

}  // namespace

void AddLogicRules(RuleTable& rules) {
  rules.AddFlat({"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "IsNaN", "IsInf", "Not", "And",
                 "Or", "Xor", "BitwiseNot", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift"});
  rules.Add("Where", WhereRule);
}

}  // namespace tensorsan
