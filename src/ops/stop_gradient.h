#pragma once

#include "ir/op.h"
#include "tensor/convert.h"

namespace tensorsan {

// Gives its operand, and passes no gradient. It is not a view, or passes would drop it before
// differentiation.
struct StopGradient {
  static constexpr OpInfo kInfo{.name = "StopGradient", .flow = Flow::kElementwise, .accepts_unranked = true};
  TensorType Infer(Types in) const { return {in[0].element, in[0].shape}; }
  void Evaluate(Tensors in, Tensor& out) const { ConvertInto(in[0], out); }
};

}  // namespace tensorsan
