#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "loaded_model.h"
#include "report.h"
#include "session/input_sizes.h"

// `check` and `diff`.
namespace tensorsan::python {

struct CheckRequest {
  CheckOptions check;
  SizeSettings dims;
  int64_t fuzz = 0;
  uint64_t seed = 0;
  bool prove = false;
  std::vector<std::string> ranges;  // As NAME=LO:HI.
  std::string suppressions;         // A file, or empty.
};

// `samples` yields pairs of a name and a dict of inputs. With none, and no search, inputs are generated.
Report Check(const LoadedModel& model, const nb::iterable& samples, const CheckRequest& request);

// `values` is a dict of inputs, or None to generate them.
Report Diff(const LoadedModel& first, const LoadedModel& second, nb::handle values, const SizeSettings& dims,
            double tolerance);

// `dump` is a dict of what another runtime computed. Without `values`, it must hold the inputs too.
Report DiffAgainst(const LoadedModel& model, const nb::dict& dump, nb::handle values, double tolerance);

}  // namespace tensorsan::python
