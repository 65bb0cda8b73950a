#pragma once

#include <vector>

#include "formats/tensorflow/program.h"
#include "formats/tflite/tensors.h"

namespace tensorsan::tflite {

enum SubgraphField { kTensors, kInputs, kOutputs, kOperators };

Table SubgraphOf(const File& file, int64_t number);

// The subgraph in TensorFlow's terms. It calls others by their numbers. A quantised operator becomes one on
// real numbers between a decoding and an encoding, which the passes join into an integer kernel.
tf::Function Translate(const File& file, int64_t subgraph);

}  // namespace tensorsan::tflite
