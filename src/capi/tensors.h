#pragma once

#include <mutex>
#include <utility>

#include "session/tape.h"
#include "tensor/tensor.h"

struct tensorsan_tensor {
  explicit tensorsan_tensor(tensorsan::Tensor held) : shape(held.shape()), tensor(std::move(held)) {}

  const tensorsan::Shape shape;  // The caller may point at it while `tensor` is replaced by a copy.
  tensorsan::Tensor tensor;
  tensorsan::Tape::Key key = tensorsan::Tape::NewKey();

  // The caller reads a cache through a dense copy, and the cache itself can go on growing.
  mutable std::mutex mutex;
  mutable tensorsan::Tensor dense;
};
