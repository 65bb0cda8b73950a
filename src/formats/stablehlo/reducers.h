#pragma once

#include <optional>

#include "base/function_ref.h"
#include "formats/stablehlo/step.h"

// The regions with which reductions, windows and scatters combine two elements.
namespace tensorsan::stablehlo {

// One that our operators have built in.
struct SimpleReducer {
  std::string_view binary;   // "Add".
  std::string_view reduce;   // "ReduceSum".
  std::string_view scatter;  // "add".

  bool HasIdentity(const Value* initial) const;
};

// On bools, it is always Max or Min.
std::optional<SimpleReducer> SimpleReducerOf(const Step& step, size_t region = 0);

using Combine = FunctionRef<Values(const Values&, const Values&)>;

// Applies a region to `earlier` and `later`. The results have their types, and the shape that they broadcast
// to.
Values Combined(Step& step, size_t region, const Values& earlier, const Values& later, const Place& place);

// Combines neighbours in rounds, which keeps their order, until the axis is gone. It must not be empty.
Values FoldAxis(Emitter& emitter, Values values, int64_t axis, Combine combine);

// The inputs of a reduction and then its initial values, each in the type of its result.
std::pair<Values, Values> ReductionOperands(Step& step);

}  // namespace tensorsan::stablehlo
