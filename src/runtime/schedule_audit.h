#pragma once

#include "runtime/schedule.h"

namespace tensorsan {

// Throws a kInternal error unless each read finds the bytes that its buffer's writer left, and a path of
// `dependencies` orders any two steps that touch the same byte, one of them writing. Then every order that
// respects the edges gives the same results.
//
// It shares no logic with the planner or with Schedule::dependencies, whose work it checks.
void AuditSchedule(const Schedule& schedule, const Dependencies& dependencies);

}  // namespace tensorsan
