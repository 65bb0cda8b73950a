#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/broadcast.h"
#include "kernels/epilogue.h"
#include "kernels/loops.h"
#include "kernels/tasks.h"

namespace tensorsan::kernels {

// For each of the epilogue's inputs, its strides along the axes of `shape`.
std::vector<Extents> InputStrides(const Epilogue& epilogue, const Extents& shape);

// An epilogue bound to the shape of an output, which it sees as a matrix.
class Program {
 public:
  static constexpr int64_t kTileElements = 1024;
  // The gap keeps the slots from sharing their low address bits, which would stall loads behind stores.
  static constexpr int64_t kSlotElements = kTileElements + 80;
  static constexpr size_t kScratchBytes = (kMaxInstructions + 2) * kSlotElements * sizeof(float);

  struct Layout {
    size_t first_input = 0;    // Where the epilogue's inputs start among the call's.
    size_t column_axes = 1;    // This many axes make up a row. Over them, an input is dense or constant.
    bool with_finish = false;  // The kernel applies BindFinish() itself, and Apply does the rest.
  };

  Program(const Loops& loops, const Epilogue& epilogue, const Extents& shape, const Layout& layout);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  double cycles_per_element() const { return cycles_per_element_; }

  Finish BindFinish(const Call& call) const;

  // Computes a part of the call's output, which holds the head's result if there is one.
  void Apply(const Call& call, Range rows, Range columns, std::byte* scratch) const;

  // Where a tile's first head lies. Further heads follow, kSlotElements apart.
  struct Heads {
    float* data;
    int64_t stride;
  };

  // The same for at most kTileElements, which take the first head's place. `slots` is the scratch.
  void ApplyToTile(const Call& call, Range rows, Range columns, Heads heads, float* slots) const;

 private:
  struct Input {
    size_t tensor;
    StridedIndex rows;
    bool splat;
  };

  struct Step {
    Instruction instruction;
    int slot = 0;
  };

  size_t TakeFinish(const std::vector<Instruction>& instructions);
  bool TryFinish(const Instruction& instruction, size_t position);
  void JoinPairs();
  void AssignSlots();
  MapOperand ReadInput(const Call& call, const Input& input, Range rows, Range columns, float* spare) const;

  const Loops& loops_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  double cycles_per_element_ = 0;
  std::vector<Input> inputs_;
  std::vector<Step> steps_;
  Finish finish_;
  int bias_ = -1;
  int residual_ = -1;
};

}  // namespace tensorsan::kernels
