#pragma once

#include "kernels/epilogue.h"

// Shorthand for writing epilogues, in tests and benchmarks.
namespace tensorsan::kernels {

inline Source Head() { return {}; }
inline Source Input(int index) { return {Source::Kind::kInput, index}; }
inline Source Result(int index) { return {Source::Kind::kInstruction, index}; }
inline Source Immediate(float value) { return {Source::Kind::kImmediate, 0, value}; }

// Applies `opcode` to the chain's value so far.
inline void Append(Epilogue& epilogue, Opcode opcode, Source second = {}) {
  const int count = static_cast<int>(epilogue.instructions.size());
  epilogue.instructions.push_back({opcode, {count == 0 ? Head() : Result(count - 1), second}});
}

inline void AppendInput(Epilogue& epilogue, Opcode opcode, const Extents& shape) {
  Append(epilogue, opcode, Input(static_cast<int>(epilogue.input_shapes.size())));
  epilogue.input_shapes.push_back(shape);
}

}  // namespace tensorsan::kernels
