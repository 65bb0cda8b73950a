#pragma once

#include "compile/kernel_choice.h"

namespace tensorsan {

// A scatter that adds, and the max pool that gives it positions. Backward passes are made of these.
std::optional<KernelChoice> ChooseScatter(const Part& part);

}  // namespace tensorsan
