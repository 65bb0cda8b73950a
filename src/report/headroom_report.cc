#include "report/headroom_report.h"

#include <algorithm>
#include <cmath>

#include "report/names.h"

namespace tensorsan {
namespace {

double FactorOf(const Headroom& entry) { return entry.peak > 0 ? entry.factor() : INFINITY; }

std::string SpellFactor(double factor) {
  if (std::isinf(factor)) return "all";
  return factor >= 100 && factor < 1e6 ? Format("{:.0f}x", factor) : Format("{:.3g}x", factor);
}

}  // namespace

std::string SpellMagnitude(double magnitude) {
  return magnitude >= 1e4 && magnitude < 1e8 ? Format("{:.0f}", magnitude) : Format("{:.4g}", magnitude);
}

TableRows HeadroomRows(std::vector<Headroom> headroom, size_t most) {
  std::ranges::stable_sort(headroom, {}, FactorOf);
  headroom.resize(std::min(most, headroom.size()));
  TableRows rows = {{"headroom", "peak", "type", "op", "name", "source"}};
  for (const Headroom& entry : headroom) {
    const Origin& origin = *entry.origin;
    const double factor = FactorOf(entry);
    rows.push_back({(factor < 1 ? "none, " : "") + SpellFactor(factor), SpellMagnitude(entry.peak),
                    std::string(ShortName(entry.type)),
                    origin.op.empty() ? Format("({})", Name(origin.kind)) : origin.op, origin.name,
                    origin.source});
  }
  const auto has_source = [](const Headroom& entry) { return !entry.origin->source.empty(); };
  if (std::ranges::none_of(headroom, has_source)) {
    for (auto& row : rows) row.pop_back();
  }
  return rows;
}

std::string HeadroomAsText(const std::vector<Headroom>& headroom, size_t most, const Palette& palette) {
  if (headroom.empty()) return {};
  const std::string title = most < headroom.size()
                                ? Format("{} ({} of {}; --headroom lists all)",
                                         palette.Bold("least headroom"), most, headroom.size())
                                : palette.Bold("headroom");
  return Format("{}\n{}", title, FormatTable(HeadroomRows(headroom, most), ">><<<<"));
}

}  // namespace tensorsan
