#include "gradient/rule_table.h"

namespace tensorsan {

void AddRoundingRules(RuleTable& rules) {
  rules.Add("RoundTo", [](Backward& b) { b.Give(0, CastAs(b.dy(), b.x())); });  // Straight through.
}

}  // namespace tensorsan
