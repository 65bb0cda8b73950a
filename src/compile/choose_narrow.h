#pragma once

#include <optional>

#include "compile/kernel_choice.h"
#include "kernels/narrow.h"

namespace tensorsan {

std::optional<kernels::NarrowType> NarrowTypeOf(ElementType element);

// A Cast between float32 and a 16-bit float.
std::optional<KernelChoice> ChooseNarrowCast(const Part& part, kernels::Isa isa);

}  // namespace tensorsan
