#pragma once

#include <string>
#include <string_view>

#include "ir/model.h"

namespace tensorsan {

// Also true of MLIR's bytecode and of a serialised jax.export.Exported, which the reader refuses with a
// remedy.
bool IsStableHlo(std::string_view bytes);

// Reads the public function that `signature` names: by default `main`, or the only one. The model keeps no
// pointer into `bytes`.
Model ReadStableHlo(std::string_view bytes, const std::string& path, const std::string& signature);

}  // namespace tensorsan
