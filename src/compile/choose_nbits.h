#pragma once

#include "compile/kernel_choice.h"

namespace tensorsan {

// For a float32 MatMulNBits, as the expand-quantized pass leaves it, and its epilogue.
std::optional<KernelChoice> ChooseNBits(const Node& node, std::span<const Part> parts, Target& target,
                                        kernels::Workers& workers);

}  // namespace tensorsan
