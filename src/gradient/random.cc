#include "gradient/rule_table.h"

namespace tensorsan {

void AddRandomRules(RuleTable& rules) {
  rules.AddFlat(
      {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"});
}

}  // namespace tensorsan
