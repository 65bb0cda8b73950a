#pragma once

#include "ir/builder.h"

namespace tensorsan {

// The node that makes `value`, if it is a view that no run can fail at. Skipping it then hides no finding.
Node* SafeView(const Value* value);

// `source`, which must have as many elements, under these sizes. Null if no constant target spells them.
Value* ViewAs(Builder& builder, Value* source, const Dims& dims);

}  // namespace tensorsan
