#pragma once

#include <nanobind/nanobind.h>

namespace tensorsan::python {

// The class Tape of _core.pyi.
void BindTape(nanobind::module_& module);

}  // namespace tensorsan::python
