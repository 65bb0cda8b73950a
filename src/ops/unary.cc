#include "ops/unary.h"

namespace tensorsan {

void AddUnaryOps(OpList& list) {
  list.Add<Neg, Abs, Sign, Reciprocal, Round, Sqrt, Exp, Expm1, Log, Log1p, Erf, Sin, Cos, Tan, Asin, Acos,
           Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Floor, Ceil>();
}

}  // namespace tensorsan
