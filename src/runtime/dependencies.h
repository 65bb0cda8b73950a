#pragma once

#include "runtime/schedule.h"

namespace tensorsan {

// See Schedule::dependencies().
Dependencies FindDependencies(const Schedule& schedule);

}  // namespace tensorsan
