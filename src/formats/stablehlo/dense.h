#pragma once

#include "formats/stablehlo/syntax.h"

namespace tensorsan::stablehlo {

// The elements of `dense<...> : type`. One value that stands for all of them comes back as a scalar.
Tensor DecodeDense(const Attr& dense);

// Throws unless it is a tensor that we can hold.
void RequireTensor(const Type& type);

}  // namespace tensorsan::stablehlo
