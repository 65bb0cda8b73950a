#include "gradient/rule_table.h"

namespace tensorsan {

void AddGuardRules(RuleTable& rules) {
  rules.Add("Guard", [](Backward& b) { b.GiveBroadcast(0, b.dy()); });
}

}  // namespace tensorsan
