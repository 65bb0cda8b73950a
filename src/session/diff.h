#pragma once

#include <vector>

#include "formats/arrays/array_file.h"
#include "report/diff_report.h"
#include "session/session.h"

// Tells the error that a node makes from the error that it inherits: see docs/diff.md.
namespace tensorsan {

// The first model's inputs, in the order and types of the second's.
std::vector<Tensor> InputsForOther(const Model& first, const std::vector<Tensor>& inputs,
                                   const Model& second);

// The findings name nodes of the second model. `inputs` are the first's.
Comparison CompareModels(const Session& first, const Session& second, const std::vector<Tensor>& inputs,
                         double tolerance);

// The model's inputs, if the dump holds all that it needs. Otherwise none.
std::vector<Tensor> InputsInDump(const Model& model, const std::vector<NamedTensor>& dump);

// `dump` is what another runtime computed for these inputs.
Comparison CompareWithDump(const Session& session, const std::vector<Tensor>& inputs,
                           const std::vector<NamedTensor>& dump, double tolerance);

}  // namespace tensorsan
