#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/builder.h"
#include "ops/movement.h"

namespace tensorsan {

// Axis i of a transposed value is axis order[i] of its source.
using Order = std::vector<int64_t>;

struct TransposedValue {
  Value* source = nullptr;
  Order order;
};

// Nothing unless the value comes from a Transpose that cannot fail.
inline std::optional<TransposedValue> AsTransposed(const Value* value) {
  const Node* node = value != nullptr && value->type.shape ? value->ProducerIf<Transpose>() : nullptr;
  if (node == nullptr) return std::nullopt;
  return TransposedValue{node->operand(0), node->As<Transpose>()->Resolve(value->type.rank())};
}

// Makes no node if the order changes nothing.
inline Value* MakeTranspose(Builder& builder, Value* value, const Order& order) {
  return std::ranges::is_sorted(order) ? value : builder.Make(Transpose{order}, {value});
}

}  // namespace tensorsan
