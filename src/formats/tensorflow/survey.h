#pragma once

#include "formats/tensorflow/program.h"

namespace tensorsan::tf {

// Looks over the main function and those that it calls, before any is inlined. Throws an error that lists
// every operator that we lack, or that names the limit which inlining would pass.
void Survey(const Program& program);

}  // namespace tensorsan::tf
