#pragma once

#include <memory>

#include "tensor/tensor.h"

namespace tensorsan {

// Keeps the memory of large results that their callers have dropped, for later runs. Fresh memory would cost
// a page fault and a clearing for each page. A result may outlive the pool, and end on any thread.
class ResultPool {
 public:
  ResultPool();

  Tensor Uninitialized(ElementType element, Shape shape);

 private:
  class Spares;

  std::shared_ptr<Spares> spares_;
};

}  // namespace tensorsan
