#pragma once

#include <vector>

#include "session/diff_pairing.h"

namespace tensorsan {

// The first model's nodes by the error that their quantised forms add, largest first. Empty if the second
// model is not quantised.
std::vector<LayerError> RankLayers(const Graph& second, const Pairing& pairing);

}  // namespace tensorsan
