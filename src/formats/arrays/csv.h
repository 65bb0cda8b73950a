#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace tensorsan {

// Reads a table of numbers as [rows, columns]. docs/formats.md lists the dialects. Throws where it would have
// to guess.
Tensor ParseCsv(std::string_view text);

}  // namespace tensorsan
