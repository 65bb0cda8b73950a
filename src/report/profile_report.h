#pragma once

#include <string>

#include "runtime/profile.h"

namespace tensorsan {

// Two tables: the steps in the order of the run, and the kernels from the slowest down. `peak_flops`
// is what all the threads together can do in a second.
std::string ProfileAsText(const Profile& profile, double peak_flops);

// In Chrome's Trace Event Format, with a track for each worker.
std::string ProfileAsTrace(const Profile& profile, double peak_flops);

}  // namespace tensorsan
