#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

void RangeRule(Backward& b) {
  if (b.Wants(0)) b.GiveBroadcast(0, b.dy());
  if (b.Wants(2)) b.GiveBroadcast(2, b.dy() * CastAs(Iota(Sizes(b.dy())), b.dy()));
}

}  // namespace

void AddGeneratorRules(RuleTable& rules) {
  rules.AddFlat({"ConstantOfShape", "EyeLike"});
  rules.Add("Range", RangeRule);
}

}  // namespace tensorsan
