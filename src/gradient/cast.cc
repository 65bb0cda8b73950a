#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

void CastRule(Backward& b) { b.Give(0, CastAs(b.dy(), b.x())); }

}  // namespace

void AddCastRules(RuleTable& rules) {
  rules.Add("Cast", CastRule);
  rules.Add("CastLike", CastRule);
}

}  // namespace tensorsan
