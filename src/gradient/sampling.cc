#include "gradient/region.h"
#include "gradient/rule_table.h"
#include "ops/indexing.h"

namespace tensorsan {
namespace {

// A pixel that a point reads along one axis.
struct Tap {
  Term position;
  Term weight;
};

Term Clamped(Term x, Term last) {
  return Select(Apply("Less", x, 0), Number(0, x), Select(Apply("Greater", x, last), last, x));
}

// Folds a coordinate into [low, low + span].
Term Reflected(Term x, double low, Term span) {
  const Term period = Apply("Max", span * 2, 1);
  const Term phase = x - low - Apply("Floor", (x - low) / period) * period;
  return Select(Apply("Greater", phase, span), period - phase, phase) + low;
}

std::vector<Tap> TapsAlong(Backward& b, Term coordinate, Term extent) {
  const bool aligned = b.AttributeOr<int64_t>("align_corners", 0) != 0;
  const std::string padding = b.AttributeOr<std::string>("padding_mode", "zeros");
  const Term size = CastAs(extent, coordinate);
  const Term last = size - 1;
  const Term share = (coordinate + 1) / 2;
  Term x = aligned ? share * last : share * size - 0.5;
  if (padding == "reflection") x = aligned ? Reflected(x, 0, last) : Reflected(x, -0.5, size);
  if (padding != "zeros") x = Clamped(x, last);
  const Term low = Apply("Floor", x);
  std::vector<Tap> taps = {{low, 1 - (x - low)}, {low + 1, x - low}};
  if (b.AttributeOr<std::string>("mode", "linear") == "nearest") taps = {{Apply("Round", x), Number(1, x)}};
  for (Tap& tap : taps) {
    const Term inside = Clamped(tap.position, last);
    tap = {CastTo(inside, ElementType::kI64), Keep(Apply("Equal", inside, tap.position), tap.weight)};
  }
  return taps;
}

void GridSampleRule(Backward& b) {
  if (b.AttributeOr<std::string>("mode", "linear") == "cubic") FailWithoutRule("cubic sampling");
  constexpr int64_t kMostAxes = 4;  // The corners double with each.
  const int64_t rank = b.x().rank() - 2;
  if (rank > kMostAxes) FailWithoutRule("sampling along so many axes");
  GiveThrough(b, [&](const Terms& in) -> Terms {
    Speller& s = *in[0].speller;
    const Integers spatial = AxesFrom(1, rank + 1);
    const Term planes = Sizes(in[0], 0, 2);
    const Term count = ProductOfSizes(in[1], spatial);
    const Term image = Reshaped(in[0], Join({planes, ProductOfSizes(in[0], AxesFrom(2, rank + 2))}));
    const Terms coordinates =
        Divide(Reshaped(in[1], Join({SizeAlong(in[0], 0), count, s.List({rank})})), rank, 2);
    std::vector<Tap> corners = {{s.Index(0), Number(1, image)}};
    for (int64_t axis = 0; axis < rank; ++axis) {
      const Term extent = SizeAlong(in[0], axis + 2);
      const std::vector<Tap> taps = TapsAlong(b, SwapLast(coordinates[rank - 1 - axis]), extent);
      for (const Tap& corner : std::exchange(corners, {})) {
        for (const Tap& tap : taps)
          corners.push_back(
              {corner.position * extent + tap.position, corner.weight * CastAs(tap.weight, image)});
      }
    }
    Term sum = Number(0, image);
    for (const Tap& corner : corners)
      sum = sum + corner.weight *
                      s(GatherElements{2}, {image, Apply("Expand", corner.position, Join({planes, count}))});
    return {sum};
  });
}

// The identity's grid holds the points that the matrices map.
void AffineGridRule(Backward& b) {
  const Term matrices = b.x();
  const int64_t rank = b.y().rank() - 2;
  const Term identity = Unsqueezed(Sliced(Eye(b.List({rank + 1}), matrices), 0, 0, rank), {0});
  const Term sizes = Join({b.List({1}), Sliced(b.x(1), 0, 1, rank + 2)});
  const Term points = Reshaped(b(b.node().op(), {identity, sizes}), b.List({-1, rank}));
  const Term count = SizeAlong(points, 0);
  const Term dy = Reshaped(b.dy(), Join({SizeAlong(matrices, 0), count, b.List({rank})}));
  b.Give(0, Apply("MatMul", SwapLast(dy), Join({points, Fill(Join({count, b.List({1})}), 1, points)}, 1)));
}

}  // namespace

void AddSamplingRules(RuleTable& rules) {
  rules.Add("GridSample", GridSampleRule);
  rules.Add("AffineGrid", AffineGridRule);
  rules.Add("MaxUnpool", [](Backward& b) { b.Give(0, Pick(Reshaped(b.dy(), b.List({-1})), b.x(1))); });
}

}  // namespace tensorsan
