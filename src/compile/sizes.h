#pragma once

#include "ir/type.h"

namespace tensorsan {

// Whether it is as small as a shape, or as what is computed from one: a scalar, or a few numbers in a row.
inline bool IsShortList(const TensorType& type) {
  if (!type || !type.shape || type.rank() > 1) return false;
  return type.rank() == 0 || (type.dim(0).is_constant() && type.dim(0).constant() <= kMaxContents);
}

}  // namespace tensorsan
