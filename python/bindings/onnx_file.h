#pragma once

#include <nanobind/nanobind.h>

// What the package must know of an ONNX file, and a Model does not keep. `source` is a path, or the content.
namespace tensorsan::python {

namespace nb = nanobind;

// Throws if the file is not a sound protobuf message.
bool HoldsGraph(const nb::bytes& source, bool is_path);

// For each input and output, by axis, the names of sizes as the file spells them, such as "?".
nb::dict SpelledSizes(const nb::bytes& source, bool is_path);

// The `location` of each tensor with external data, as the file spells it. Nothing checks these paths.
nb::set ExternalLocations(const nb::bytes& path);

}  // namespace tensorsan::python
