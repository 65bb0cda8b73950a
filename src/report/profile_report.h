#pragma once

#include <string>

#include "runtime/profile.h"

namespace tensorsan {

// Two tables: the steps in the order of the run, and the kernels from the slowest down.
std::string ProfileAsText(const Profile& profile);

}  // namespace tensorsan
