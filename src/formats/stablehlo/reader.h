#pragma once

#include <string>
#include <string_view>

#include "ir/model.h"

namespace tensorsan {

// Also true of its near relatives, such as MLIR's bytecode, which the reader refuses with a
// remedy.
bool IsStableHlo(std::string_view bytes);

// Reads the public function that `signature` names: by default `main`, or the only one. The model keeps no
// pointer into `bytes`.
Model ReadStableHlo(std::string_view bytes, const std::string& signature);

}  // namespace tensorsan
