#pragma once

#include "formats/stablehlo/syntax.h"

namespace tensorsan::stablehlo {

// Reads MLIR's generic form and StableHLO's pretty one. An operation need not be known to be read, so that a
// refusal can name all that a model lacks. The module points into `text`.
Module ParseModule(std::string_view text);

}  // namespace tensorsan::stablehlo
