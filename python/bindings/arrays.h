#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "tensor/tensor.h"

// Between Python's arrays and tensors. NumPy is imported on first use, so the command starts without it.
namespace tensorsan::python {

namespace nb = nanobind;

struct Loan {
  Tensor tensor;
  nb::object owner;  // The tensor's elements are valid while this lives.
};

struct LoanOptions {
  ElementType of_lists = ElementType::kUnknown;  // What lists and Python's scalars become, if it is set.
  bool keep_cache = false;                       // Whether a cache from ToArray may come back as itself.
};

// Takes a NumPy array, a DLPack tensor, or whatever NumPy makes an array of. It copies only what is not
// dense, aligned and in the machine's byte order.
Loan Borrow(nb::handle value, const LoanOptions& options = {});

// The array takes over the elements, which nothing else may share. A cache becomes a read-only view.
nb::object ToArray(Tensor tensor);

// A NumPy view of a DLPack tensor, and the reverse. Unlike NumPy's own, these know bfloat16.
nb::object FromDlpack(nb::handle value);
nb::object ToDlpack(nb::handle array);

// Names in a model are bytes. Those that are not UTF-8 survive the round trip.
nb::str ToText(std::string_view bytes);
std::string ToBytes(nb::handle text);

}  // namespace tensorsan::python
