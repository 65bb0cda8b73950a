#pragma once

#include <string>

#include "tensor/tensor.h"

namespace tensorsan {

struct TensorSummary {
  std::string text;  // The elements of a small tensor, or "min -1, max 3, mean 0.5, 2 NaN".
  bool finite = true;
};

TensorSummary Summarize(const Tensor& tensor);

}  // namespace tensorsan
