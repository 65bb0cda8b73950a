#pragma once

#include <nanobind/nanobind.h>

namespace tensorsan::python {

// `examine`, `fuzz` and `report_of` of _core.pyi. The first two give what checked runs showed as plain Python
// data, which another process can merge, and the last makes a Report of such data.
void BindEvidence(nanobind::module_& module);

}  // namespace tensorsan::python
