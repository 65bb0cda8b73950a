#include "sanitize/taint.h"

#include <algorithm>

namespace tensorsan {

Mask Traced::Spoiled() const {
  Mask all;
  for (const Taint& taint : taints) all = all | taint.spoiled;
  return all;
}

void Traced::Add(Taint taint) {
  if (!taint) return;
  const auto same = std::ranges::find(taints, taint.fault, &Taint::fault);
  if (same == taints.end()) return taints.push_back(std::move(taint));
  same->spoiled = same->spoiled | taint.spoiled;
  same->infinite = same->infinite | taint.infinite;
  same->misshapen |= taint.misshapen;
  if (!same->shadow) same->shadow = taint.shadow;
}

std::vector<Tensor> ValuesOf(const std::vector<Traced>& data) {
  std::vector<Tensor> values;
  for (const Traced& traced : data) values.push_back(traced.value);
  return values;
}

std::map<Ledger::FaultId, Strand> StrandsOf(const std::vector<Traced>& values) {
  std::map<Ledger::FaultId, Strand> strands;
  const size_t count = values.size();
  for (size_t i = 0; i < count; ++i) {
    for (const Taint& taint : values[i].taints) {
      Strand& strand = strands[taint.fault];
      if (strand.spoiled.empty()) {
        strand = {taint.trail, std::vector<Mask>(count), std::vector<Mask>(count),
                  std::vector<Tensor>(count)};
      }
      strand.spoiled[i] = taint.spoiled;
      strand.infinite[i] = taint.infinite;
      strand.shadows[i] = taint.shadow;
      strand.misshapen |= taint.misshapen;
      strand.clamped = taint.clamped;
    }
  }
  return strands;
}

}  // namespace tensorsan
