#include "ops/ranking.h"

#include "gradient/rule_table.h"
#include "ops/indexing.h"

namespace tensorsan {
namespace {

void TopKRule(Backward& b) {
  const Term places =
      b.result_count() > 1 ? b.y(1) : b.Of(b.MakeNode(b.op<TopK>(), b.node().operands(), 2)->result(1));
  b.Give(0, b(ScatterElements{b.op<TopK>().axis}, {ZerosLike(b.x()), places, b.dy()}));
}

}  // namespace

void AddRankingRules(RuleTable& rules) {
  rules.AddFlat({"ArgMax", "ArgMin", "Hardmax"});
  rules.Add("TopK", TopKRule);
}

}  // namespace tensorsan
