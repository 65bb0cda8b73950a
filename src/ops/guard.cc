#include "ops/guard.h"

#include "base/float_flags.h"
#include "ops/rules.h"
#include "ops/strided.h"

namespace tensorsan {

void Guard::Describe(AttributeVisitor& attributes) {
  attributes.Choice("kind", kind, {"out-of-bounds", "uninitialized", "shape"});
  attributes("stops", stops);
  attributes("message", message);
  attributes("help", help);
  attributes("names_value", names_value);
}

// It passes on no contents, or it would be folded away with its condition unread.
TensorType Guard::Infer(Types in) const {
  RequireElement(in[1], Accepts::kBools, "the condition");
  if (!in[0].shape || !in[1].shape) return {in[0].element};
  return {in[0].element, BroadcastShapes(in[0].dims(), in[1].dims())};
}

void Guard::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  StridedReader::Broadcasting(in[0], out.shape()).ReadInto(out);
  const std::span<const bool> broken = in[1].values<bool>();
  const auto first = std::ranges::find(broken, true);
  if (first == broken.end()) return;
  if (stops) faults.OutOfBounds({.operand = 1, .element = first - broken.begin()});
  RaiseFaultFlags(FE_INVALID);
}

void AddGuardOps(OpList& list) {
  list.Add<Guard>();
  list.definitions.back().standard = false;
}

}  // namespace tensorsan
