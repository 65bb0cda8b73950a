#pragma once

#include <string>

#include "devices/placement.h"
#include "report/palette.h"

namespace tensorsan {

// What `inspect --placement` prints.
std::string PlacementAsText(const DevicePlacement& placement, const Palette& palette);

}  // namespace tensorsan
