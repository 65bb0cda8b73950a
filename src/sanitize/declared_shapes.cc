#include "sanitize/declared_shapes.h"

#include <optional>

namespace tensorsan {
namespace {

// Nothing unless the inputs give the dimension one size.
std::optional<int64_t> SizeOf(const Dim& dim, const Model& model, const std::vector<Tensor>& inputs) {
  if (dim.is_constant()) return dim.constant();
  std::optional<int64_t> size;
  for (size_t i = 0; i < inputs.size() && dim.symbol(); ++i) {
    const TensorType& declared = model.inputs[i].declared;
    for (int64_t axis = 0; inputs[i] && declared.shape && axis < declared.rank(); ++axis) {
      if (declared.dim(axis) != dim) continue;
      if (size && size != inputs[i].shape()[axis]) return std::nullopt;
      size = inputs[i].shape()[axis];
    }
  }
  return size;
}

}  // namespace

std::vector<ShapeDispute> ShapeDisputes(const Model& model, const std::vector<Tensor>& inputs,
                                        const std::vector<Tensor>& outputs) {
  std::vector<ShapeDispute> disputes;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorType& declared = model.outputs[i].declared;
    const Shape& actual = outputs[i].shape();
    if (!declared.shape) continue;
    const bool same_rank = declared.rank() == std::ssize(actual);
    bool differs = !same_rank;
    // Some writers put the shape of a scalar where they know none.
    bool is_firm = !same_rank && declared.rank() > 0;
    for (int64_t axis = 0; same_rank && axis < declared.rank(); ++axis) {
      if (SizeOf(declared.dim(axis), model, inputs).value_or(actual[axis]) == actual[axis]) continue;
      differs = true;
      is_firm |= declared.dim(axis).is_constant();
    }
    if (!differs) continue;
    const auto spell = [&](const Dim& dim) {
      const std::optional<int64_t> size = dim.symbol() ? SizeOf(dim, model, inputs) : std::nullopt;
      return Printable(dim.ToString()) + (size ? Format(" = {}", *size) : "");
    };
    disputes.push_back({i, !is_firm, Format("[{}]", Join(declared.dims(), ", ", spell))});
  }
  return disputes;
}

}  // namespace tensorsan
