#pragma once

#include <string>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

// Where a value comes from, as far as it helps to explain a bad index or a bad shape.
struct Lineage {
  enum class Link { kCopy, kComputed, kShape, kNone };  // The closest first.

  Link link = Link::kNone;
  size_t input = 0;

  // A Reshape upstream that forced a batch of another size into a constant one, as tracing writes them.
  const Node* baked_reshape = nullptr;
};

Lineage LineageOf(const Node& node, const std::vector<Lineage>& operands, const std::vector<Tensor>& values,
                  const Model& model);

// A sentence that leads from a bad index back to the user's input, or an empty string.
std::string TraceToInput(const Lineage& lineage, int64_t index, const Model& model,
                         const std::vector<Tensor>& inputs);

}  // namespace tensorsan
