#pragma once

#include "sanitize/execution.h"
#include "sanitize/finding.h"
#include "sanitize/mask.h"

// What a finding says about the place where its fault is born. Its consequences are added later.
namespace tensorsan {

Finding ExplainStoredNan(const Origin& origin, const Tensor& tensor, const Mask& elements);
Finding ExplainNan(const Execution& run, size_t result, const Mask& elements);
Finding ExplainInfinity(const Execution& run, size_t result, const Mask& elements, const Tensor& shadow);

// An overflow inside the node, which leaves its result finite.
Finding ExplainInnerOverflow(const Execution& run);

Finding ExplainBadIndex(const Execution& run, const IndexFault& first, const Mask& elements);
Finding ExplainDivisionByZero(const Execution& run, const Mask& elements);
Finding ExplainBadShape(const Node& node, const std::vector<Tensor>& operands, const Error& error);

}  // namespace tensorsan
