#pragma once

#include <string>

#include "report/palette.h"
#include "report/table.h"
#include "sanitize/outcome.h"

namespace tensorsan {

// The first row is the head.
TableRows LossScaleRows(const LossScales& scales);

std::string LossScalesAsText(const LossScales& scales, const Palette& palette = {});

}  // namespace tensorsan
