#include "ops/movement.h"

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

void TransposeRule(Backward& b) {
  const Transpose& op = b.op<Transpose>();
  const Integers perm = op.Resolve(std::ssize(op.perm));
  Transpose inverse{Integers(perm.size())};
  for (int64_t axis = 0; axis < std::ssize(perm); ++axis) inverse.perm[perm[axis]] = axis;
  b.Give(0, b(inverse, {b.dy()}));
}

void ConcatRule(Backward& b) {
  const int64_t axis = b.op<Concat>().axis;
  Terms sizes;
  for (size_t i = 0; i < b.operand_count(); ++i) sizes.push_back(SizeAlong(b.x(i), axis));
  const Node* split = b.MakeNode(Split{axis}, {b.dy(), Join(sizes)}, sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) b.Give(i, b.Of(split->result(i)));
}

void SplitRule(Backward& b) {
  size_t some = 0;
  while (!b.Has(some)) ++some;
  Terms parts;
  for (size_t i = 0; i < b.result_count(); ++i)
    parts.push_back(b.Has(i) ? b.dy(i) : Fill(Sizes(b.y(i)), 0, b.dy(some)));
  b.Give(0, Join(parts, b.op<Split>().axis));
}

void TileRule(Backward& b) {
  Terms sizes{b.List({})};
  Integers copies;
  for (int64_t axis = 0; axis < b.x().rank(); ++axis) {
    sizes.insert(sizes.end(), {Sliced(b.x(1), 0, axis, axis + 1), SizeAlong(b.x(), axis)});
    copies.push_back(2 * axis);
  }
  b.Give(0, SumOver(Reshaped(b.dy(), Join(sizes)), copies, false));
}

// Older opsets have no SpaceToDepth for the second mode.
void DepthToSpaceRule(Backward& b) {
  const DepthToSpace& op = b.op<DepthToSpace>();
  const Term block = b.List({op.blocksize});
  const Term blocks =
      Reshaped(b.dy(), Join({Sizes(b.dy(), 0, 2), SizeAlong(b.x(), 2), block, SizeAlong(b.x(), 3), block}));
  const bool depth_last = op.mode == BlockAttributes::Mode::kDepthColumnRow;
  const Integers perm = depth_last ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4};
  b.Give(0, ReshapedAs(Permuted(blocks, perm), b.x()));
}

void OwnTranspose(Backward& b) {
  Values operands = b.node().operands();
  operands[0] = b.dy();
  b.Give(0, b(b.node().op(), operands));
}

}  // namespace

void AddMovementRules(RuleTable& rules) {
  rules.Add("Transpose", TransposeRule);
  rules.Add("Concat", ConcatRule);
  rules.Add("Split", SplitRule);
  rules.Add("Expand", [](Backward& b) { b.GiveBroadcast(0, b.dy()); });
  rules.Add("Tile", TileRule);
  rules.Add("DepthToSpace", DepthToSpaceRule);
  rules.Add("SpaceToDepth", [](Backward& b) { b.Give(0, b(DepthToSpace{b.op<SpaceToDepth>()}, {b.dy()})); });
  rules.Add("Trilu", OwnTranspose);
  rules.Add("ReverseSequence", OwnTranspose);
}

}  // namespace tensorsan
