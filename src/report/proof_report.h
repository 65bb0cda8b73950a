#pragma once

#include <string>

#include "report/palette.h"
#include "sanitize/prove/prove.h"

namespace tensorsan {

// The counts, and the first open nodes with their bounds. It ends with a newline.
std::string ProofAsText(const Proof& proof, const Palette& palette = {});

// One JSON object in plain ASCII, with every node: see docs/prove.md.
std::string ProofAsJson(const Proof& proof);

}  // namespace tensorsan
