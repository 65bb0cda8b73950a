#include "report/loss_scale_report.h"

#include <cmath>

namespace tensorsan {
namespace {

std::string SpellScale(int exponent) {
  return exponent < 0 ? Format("2^{}", exponent) : Format("{:.0f}", std::ldexp(1.0, exponent));
}

}  // namespace

TableRows LossScaleRows(const LossScales& scales) {
  const Origin& limit = *scales.limit;
  TableRows rows = {
      {"what", "in fp16"},
      {"range",
       scales.empty() ? "none" : Format("{} to {}", SpellScale(scales.least), SpellScale(scales.most))},
      {"overflow", Format("from {} up, in the gradient of {}{}{}", SpellScale(scales.most + 1),
                          Quoted(limit.name), limit.op.empty() ? "" : Format(" ({})", limit.op),
                          limit.source.empty() ? "" : ", " + limit.source)},
      {"underflow", Format("from {} down", SpellScale(scales.least - 1))}};
  if (scales.stand_in) rows.push_back({"loss", "a weighted mean of the outputs, since none is a scalar"});
  return rows;
}

std::string LossScalesAsText(const LossScales& scales, const Palette& palette) {
  TableRows rows = LossScaleRows(scales);
  rows.erase(rows.begin());
  return Format("{}\n{}", palette.Bold("loss scales for fp16"), FormatTable(rows, "<<"));
}

}  // namespace tensorsan
