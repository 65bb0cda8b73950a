#pragma once

#include "ir/model.h"
#include "ops/guard.h"
#include "sanitize/declared_shapes.h"
#include "sanitize/execution.h"
#include "sanitize/finding.h"
#include "sanitize/mask.h"

// What a finding says about the place where its fault is born. Its consequences are added later.
namespace tensorsan {

Finding ExplainStoredNan(const Origin& origin, const Tensor& tensor, const Mask& elements);
Finding ExplainNan(const Execution& run, size_t result, const Mask& elements);
Finding ExplainInfinity(const Execution& run, size_t result, const Mask& elements, const Tensor& shadow,
                        ElementType stored);

// A NaN that a step of the tuned path makes, and its nodes one by one do not.
Finding ExplainFragileNan(const Node& step);

// An overflow inside the node, which leaves its result finite.
Finding ExplainInnerOverflow(const Execution& run);

// A value on its way into a 16-bit type.
struct Rounding {
  const Origin& origin;
  const Execution* producer;  // Null for a weight or an input.
  ElementType type;
  const Tensor& before;
  const Tensor& after;
};

Finding ExplainOverflow(const Rounding& rounding, const Mask& elements);
Finding ExplainUnderflow(const Rounding& rounding, const Mask& elements);
Finding ExplainClamp(const Origin& origin, const Tensor& constant, ElementType type);

Finding ExplainWrap(const Execution& run, const Mask& elements, const Tensor& unwrapped);
Finding ExplainSaturation(const Execution& run, const Mask& elements, bool collapsed);
Finding ExplainRace(const Execution& run, const Mask& elements);
Finding ExplainRace(const Race& race);

FindingKind KindOf(const Guard& guard);
Finding ExplainBrokenRule(const Execution& run, const Guard& guard, const Mask& elements);

Finding ExplainBadIndex(const Execution& run, const IndexFault& first, const Mask& elements);
Finding ExplainDivisionByZero(const Execution& run, const Mask& elements);
Finding ExplainBadShape(const Node& node, const std::vector<Tensor>& operands, const Error& error);
Finding ExplainBakedBatch(const Node& reshape, std::string effect);

// `node` is a Reshape with a baked batch, or else the one that makes the output.
Finding ExplainUndeclaredShape(const Node& node, bool baked, const std::string& output, const Shape& shape,
                               const ShapeDispute& dispute);

}  // namespace tensorsan
