#pragma once

#include "compile/kernel_choice.h"

namespace tensorsan {

// For a part that is all float32.
std::optional<KernelChoice> ChooseForest(const Part& part);

}  // namespace tensorsan
