#pragma once

#include <functional>

namespace tensorsan::capi {

// Runs `job`, which must not throw, on another thread. Jobs begin in order, and as many run at once as there
// are cores. A thread ends when it finds no job, so an idle process has none.
void RunInBackground(std::function<void()> job);

}  // namespace tensorsan::capi
