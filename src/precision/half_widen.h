#pragma once

#include "ir/model.h"

namespace tensorsan {

// A copy that computes in float32 wherever the model has 16-bit floats, so that one which overflows can be
// converted anew. Its inputs and outputs keep their types.
Model InFloat32(const Model& model);

}  // namespace tensorsan
