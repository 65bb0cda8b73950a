#include "gradient/rule_table.h"

namespace tensorsan {

void AddViewRules(RuleTable& rules) {
  rules.AddFlat({"Shape", "Size", "StopGradient"});
  rules.Add("Identity", [](Backward& b) { b.Give(0, b.dy()); });
  for (const std::string_view op : {"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
    rules.Add(op, [](Backward& b) { b.Give(0, ReshapedAs(b.dy(), b.x())); });
}

}  // namespace tensorsan
