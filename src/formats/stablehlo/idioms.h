#pragma once

#include "formats/stablehlo/emitter.h"

// JAX spells these functions in small operations. Each gives the one node that stands for them, or null.
namespace tensorsan::stablehlo {

// exp(x - max(x)) / sum(exp(x - max(x))), and 1 / (1 + exp(-x)).
Value* QuotientIdiom(Emitter& emitter, Value* dividend, Value* divisor);

// x - max(x) - log(sum(exp(x - max(x)))).
Value* DifferenceIdiom(Emitter& emitter, Value* minuend, Value* subtrahend);

// 0.5 * x * erfc(-x / sqrt(2)).
Value* ProductIdiom(Emitter& emitter, Value* a, Value* b);

}  // namespace tensorsan::stablehlo
