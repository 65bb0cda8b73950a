#pragma once

#include "formats/tensorflow/program.h"

namespace tensorsan::tf {

// Fills in the graph, the ports and the races. A variable that the model writes becomes an input with a
// default, and an output that feeds it. One that it only reads becomes a weight.
Model Import(const Program& program);

}  // namespace tensorsan::tf
