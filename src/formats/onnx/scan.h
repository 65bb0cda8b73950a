#pragma once

#include <cstdint>
#include <vector>

#include "formats/onnx/upgrade.h"

namespace tensorsan::onnx {

// Reads a Scan as a Loop. Its draft lacks the attribute `body`.
class Scan {
 public:
  Scan(const Draft& draft, int64_t opset);

  // Of the body's arguments: the states, and then a row of each sequence.
  std::vector<TensorType> ArgumentTypes() const;

  // `captured` holds the outer value for each of the body's captures.
  Values Build(Builder& builder, const Graph& body, const Values& captured) const;

 private:
  struct Direction {
    int64_t axis = 0;
    bool reverse = false;
  };

  struct Operands {
    Values states;
    Values sequences;
    Values captured;
  };

  Values BuildOne(Builder& builder, const Graph& body, Operands operands, Value* length) const;

  bool
      is_batched_;  // In opset 8, everything has a batch axis first, and each sample may have its own length.
  Value* lengths_ = nullptr;
  Operands operands_;
  std::vector<Direction> inputs_;
  std::vector<Direction> outputs_;
};

}  // namespace tensorsan::onnx
