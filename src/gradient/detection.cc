#include "gradient/rule_table.h"

namespace tensorsan {

void AddDetectionRules(RuleTable& rules) { rules.AddFlat({"NonMaxSuppression"}); }

}  // namespace tensorsan
