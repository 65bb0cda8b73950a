#pragma once

#include <string>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

// An output whose shape is not the one that the file declares.
struct ShapeDispute {
  size_t output = 0;
  bool only_by_name = false;  // No rank or fixed size is contradicted, and names often lie.
  std::string expected;       // "[batch = 2, 10]".
};

std::vector<ShapeDispute> ShapeDisputes(const Model& model, const std::vector<Tensor>& inputs,
                                        const std::vector<Tensor>& outputs);

}  // namespace tensorsan
