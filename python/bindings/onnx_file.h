#pragma once

#include <nanobind/nanobind.h>

// What the drop-in must know of an ONNX file, and a Model does not keep. `source` is a path, or the content.
namespace tensorsan::python {

namespace nb = nanobind;

// Throws if the file is not a sound protobuf message.
bool HoldsGraph(const nb::bytes& source, bool is_path);

// For each input and output, by axis, the names of sizes as the file spells them, such as "?".
nb::dict SpelledSizes(const nb::bytes& source, bool is_path);

}  // namespace tensorsan::python
