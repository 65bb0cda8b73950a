#pragma once

#include <cstdint>

#include "kernels/kernel.h"
#include "kernels/matmul.h"

namespace tensorsan::kernels {

// With the default activations of ONNX.
enum class Cell {
  kRnn,
  kGru,             // The reset gate scales the state, before its product.
  kGruLinearFirst,  // It scales the product.
  kLstm,
};

struct RecurrentShape {
  Cell cell = Cell::kLstm;
  int64_t inputs = 1;
  int64_t hidden = 1;
  int64_t directions = 1;  // The second goes backwards.
  bool reverse = false;    // So does the first.
  int64_t steps = 1;
  int64_t batch = 1;
  bool batch_first = false;
  int length_bytes = 4;  // Of each sequence length: 4 or 8.
};

// The operands of an ONNX layer.
enum RecurrentOperand : size_t {
  kSequence,
  kInputWeights,
  kHiddenWeights,
  kGateBias,
  kLengths,
  kInitialHidden,
  kInitialCell
};

// `values` are the operand kInputWeights, kHiddenWeights or kGateBias, laid out as in ONNX, and need not be
// aligned. The result serves any steps and batch. Null stands for zeros.
PackedWeightsPtr PackRecurrentWeights(Isa isa, const RecurrentShape& shape, RecurrentOperand operand,
                                      const void* values, Workers& workers);

struct RecurrentWeights {
  PackedWeightsPtr input;
  PackedWeightsPtr hidden;
  PackedWeightsPtr bias;
};

// The inputs are the sequence, its lengths, the initial hidden state and the initial cell state. All but the
// first may be null. The outputs are those of ONNX, as many as are wanted. A length outside [0, steps] is a
// kFault error.
KernelPtr MakeRecurrent(Isa isa, const RecurrentShape& shape, RecurrentWeights weights);

}  // namespace tensorsan::kernels
