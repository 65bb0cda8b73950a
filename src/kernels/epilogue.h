#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/kernel.h"

namespace tensorsan::kernels {

// Each means what the ONNX operator of its name does, on float32.
enum class Opcode : uint8_t {
  // One operand.
  kNeg,
  kAbs,
  kSqrt,
  kReciprocal,
  kExp,
  kLog,
  kErf,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kRelu,
  kLeakyRelu,    // alpha
  kClip,         // to [alpha, beta]; either may be infinite
  kHardSigmoid,  // alpha, beta
  kHardSwish,
  kGelu,
  kGeluTanh,
  kSilu,    // x * Sigmoid(x)
  kAffine,  // x * alpha + beta, rounded twice
  // Two operands.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMax,
  kMin,
  kPRelu,
};

// Where an instruction finds an operand.
struct Source {
  enum class Kind : uint8_t { kHead, kInput, kInstruction, kImmediate };
  Kind kind = Kind::kHead;  // kHead is the result of the matmul or convolution.
  int index = 0;            // Of the epilogue's input, or of an earlier instruction.
  float immediate = 0;
};

struct Instruction {
  Opcode opcode = Opcode::kAdd;
  std::array<Source, 2> operands;
  float alpha = 0;
  float beta = 0;
};

inline constexpr int kMaxInstructions = 16;

// A chain of element-wise work, run over each tile while it is still in L1. Its value is that of the last
// instruction, or the head's if it has none. Its inputs follow the kernel's own in Call::inputs.
struct Epilogue {
  std::vector<Instruction> instructions;
  std::vector<Extents> input_shapes;  // Each broadcasts to the output's shape, by NumPy's rules.

  // Where it has an entry that is not empty, that input lies by those strides. The innermost is 0 or 1.
  std::vector<Extents> input_strides;
};

// An epilogue with no head. The output may share its memory with an input of the same shape.
KernelPtr MakeElementwise(Isa isa, const Extents& shape, const Epilogue& epilogue);

}  // namespace tensorsan::kernels
