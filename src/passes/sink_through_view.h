#pragma once

#include "passes/transposes.h"

namespace tensorsan {

// Rebuilds a view of a transposed value as a transposed view of its source. Null if the view joins axes that
// the source keeps apart. Unless `may_compute_sizes`, it is also null if the new target is not a constant.
Value* SinkThroughView(Builder& builder, const Node& view, const TransposedValue& data,
                       bool may_compute_sizes);

}  // namespace tensorsan
