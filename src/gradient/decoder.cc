#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

// Marking the rows with their positions shows where each has gone.
void TensorScatterRule(Backward& b) {
  const Term rows = b.x(1);
  const Term count = ProductOfSizes(rows, AxesFrom(0, rows.rank()));
  Values operands = b.node().operands();
  operands[0] = Fill(Sizes(b.x()), 0, count);
  operands[1] = ReshapedAs(Iota(count) + 1, rows);
  const Term marks = b(b.node().op(), operands);
  b.Give(0, Keep(Apply("Equal", marks, 0), b.dy()));
  b.Give(1, ReshapedAs(Sliced(AddAt(b.dy(), marks, 0, count + 1), 0, 1, INT64_MAX), rows));
}

}  // namespace

void AddDecoderRules(RuleTable& rules) { rules.Add("TensorScatter", TensorScatterRule); }

}  // namespace tensorsan
