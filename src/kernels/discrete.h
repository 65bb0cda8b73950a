#pragma once

#include <cstdint>
#include <vector>

#include "kernels/kernel.h"

// Element-wise work on masks and indices, which the float32 epilogues cannot hold. None of it can make a
// fault.
namespace tensorsan::kernels {

// A bool is a byte, and true unless it is zero.
enum class Scalar { kBool, kU8, kI32, kI64, kF32 };

enum class DiscreteOp {
  kEqual,
  kLess,
  kLessOrEqual,
  kAnd,
  kOr,
  kNot,
  kIsNan,
  kWhere,
  kToFloat,
  kToInt64,
  kToBool
};

// `type` is that of the last input. The inputs broadcast to `shape`, which is not empty. Null if there is no
// loop for that type.
KernelPtr MakeDiscrete(DiscreteOp op, Scalar type, const Extents& shape,
                       const std::vector<Extents>& input_shapes);

}  // namespace tensorsan::kernels
