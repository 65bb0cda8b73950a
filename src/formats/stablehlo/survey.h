#pragma once

#include "formats/stablehlo/syntax.h"

namespace tensorsan::stablehlo {

// Goes over all that `entry` calls, before any node is made. Throws if operations are not supported, and
// names them all, or if calls are recursive, too deep or too many.
void Survey(const Module& module, const Function& entry);

}  // namespace tensorsan::stablehlo
