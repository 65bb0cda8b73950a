#pragma once

#include <string>
#include <vector>

#include "report/palette.h"
#include "report/table.h"
#include "sanitize/outcome.h"

namespace tensorsan {

// "0.0125", "497020", "3.403e+38": in full where it must be compared with 65504.
std::string SpellMagnitude(double magnitude);

// Headings, and then a row for each of the `most` entries that have the least headroom.
TableRows HeadroomRows(std::vector<Headroom> headroom, size_t most);

// Those rows as a table under a title. Empty if there are none.
std::string HeadroomAsText(const std::vector<Headroom>& headroom, size_t most, const Palette& palette = {});

}  // namespace tensorsan
