#include "passes/view_rules.h"

#include <algorithm>

#include "ops/views.h"

namespace tensorsan {

Node* SafeView(const Value* value) {
  Node* node = value->producer();
  if (node == nullptr || node->op().info().flow != Flow::kView) return nullptr;
  const TensorType& source = node->operand(0)->type;
  return source.shape && value->type.shape && Product(source.dims()) == Product(value->type.dims()) ? node
                                                                                                    : nullptr;
}

// A 0 copies the source's size. A -1 beside it would fail on an empty tensor.
Value* ViewAs(Builder& builder, Value* source, const Dims& dims) {
  const Dims& own = source->type.dims();
  if (own == dims) return source;
  std::vector<int64_t> target;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 0) return nullptr;
    const bool copies = axis < own.size() && own[axis] == dims[axis];
    target.push_back(dims[axis].is_constant() ? dims[axis].constant() : copies ? 0 : -1);
  }
  const auto is_open = [](int64_t size) { return size <= 0; };
  if (std::ranges::count(target, -1) > 0 && std::ranges::count_if(target, is_open) > 1) return nullptr;
  return builder.Make(Reshape{}, {source, builder.MakeIntegers(target)});
}

}  // namespace tensorsan
