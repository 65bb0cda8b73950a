#pragma once

#include <string_view>

#include "formats/tensorflow/program.h"
#include "formats/tflite/table.h"

namespace tensorsan::tflite {

// How an operator treats quantised tensors.
enum class Codes : uint8_t {
  kDecoded,  // It computes on the real numbers.
  kMoved,    // Likewise, unless all its tensors have one coding.
  kKept,
};

// One of TFLite's operators, as one of TensorFlow's.
struct Builtin {
  std::string_view name;
  std::string_view op;  // Empty if it is not supported.

  // A word for each field of its options: a letter for the kind, and the name of the attribute that it
  // becomes.
  std::string_view options;
  Codes codes = Codes::kDecoded;
};

// Null for a number that no version known to us has.
const Builtin* FindBuiltin(int64_t code);

// Sets the step's attributes and callees. A fused activation becomes the attribute "activation", an operator.
void ReadOptions(const Builtin& builtin, const Table& options, tf::Step& step);

}  // namespace tensorsan::tflite
