#include <cmath>

#include "gradient/region.h"
#include "gradient/rule_table.h"
#include "ops/indexing.h"

namespace tensorsan {
namespace {

void UniqueRule(Backward& b) {
  const Term firsts = b.Of(b.MakeNode(b.node().op(), {b.x()}, 2)->result(1));
  const int64_t axis = b.AttributeOr<int64_t>("axis", INT64_MAX);
  const Term x = axis == INT64_MAX ? Reshaped(b.x(), b.List({-1})) : b.x();
  const int64_t along = axis == INT64_MAX ? 0 : x.Axis(axis);
  b.Give(0, ReshapedAs(AddAt(b.dy(), firsts, along, SizeAlong(x, along)), b.x()));
}

// ONNX has no inverse. Cofactor (i, j) is the determinant with row i replaced by unit vector j, singular or
// not.
void DetRule(Backward& b) {
  const Term size = SizeAlong(b.x(), -1);
  const Term eye = Eye(size, b.x());
  const Term replaced =
      Select(Unsqueezed(Apply("Equal", eye, 1), {1, 3}), Unsqueezed(eye, {1}), Unsqueezed(b.x(), {-4, -3}));
  b.Give(0, ReshapedAs(Unsqueezed(b.dy(), {-2, -1}) * Apply("Det", replaced), b.x()));
}

void LikelihoodRule(Backward& b) {
  GiveThrough(b, [&](const Terms& in) -> Terms {
    Speller& s = *in[0].speller;
    const Term labels = CastTo(in[1], ElementType::kI64);
    const Term is_ignored = Apply("Equal", labels, s.Index(b.AttributeOr<int64_t>("ignore_index", -1)));
    const Term classes = Drop(is_ignored, labels);
    const Term scores = Squeezed(s(GatherElements{1}, {in[0], Unsqueezed(classes, {1})}), {1});
    const Term weights = Drop(is_ignored, in[2] ? Pick(in[2], classes) : Number(1, scores));
    const Term losses = -Drop(is_ignored, scores) * weights;
    const std::string reduction = b.AttributeOr<std::string>("reduction", "mean");
    if (reduction == "none") return {losses};
    const auto total = [](Term x) { return SumOver(x, AxesFrom(0, x.rank()), false); };
    return {reduction == "sum" ? total(losses) : total(losses) / total(weights)};
  });
}

// The positive and the negative cotangents are each summed as logarithms, so that nothing overflows.
void LogCumSumExpRule(Backward& b) {
  const Integers axis{b.x().Axis(b.AttributeOr<int64_t>("axis", 0))};
  const auto pull = [&](Term dy) {
    const Term counts = Apply("Greater", dy, 0);
    const Term logs = Apply("Log", Select(counts, dy, Number(1, dy))) - b.y();
    const Term terms = Select(counts, logs, Number(-INFINITY, dy));
    return Apply("Exp", b.x() + Flipped(b(b.node().op(), {Flipped(terms, axis)}), axis));
  };
  b.Give(0, ReshapedAs(pull(b.dy()) - pull(-b.dy()), b.x()));
}

}  // namespace

void AddStatisticsRules(RuleTable& rules) {
  rules.Add("Unique", UniqueRule);
  rules.Add("Det", DetRule);
  rules.Add("NegativeLogLikelihoodLoss", LikelihoodRule);
  rules.Add("LogCumSumExp", LogCumSumExpRule);
}

}  // namespace tensorsan
