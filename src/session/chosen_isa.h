#pragma once

#include "kernels/kernel.h"

namespace tensorsan {

// The best that this CPU runs, or the one that TENSORSAN_ISA names.
kernels::Isa ChosenIsa();

}  // namespace tensorsan
