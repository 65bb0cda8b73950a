#pragma once

#include <map>

#include "formats/onnx/proto.h"

namespace tensorsan::onnx {

// The local functions that a model's nodes may call. One that has the name of an operator of ours is left
// out.
using Functions = std::map<OperatorId, const FunctionProto*>;

Functions IndexFunctions(const ModelProto& model);

// Walks all that the main graph reaches, without inlining. Throws one error that lists every missing
// operator, or one for an opset that we do not read, a recursive function or a model past the limits.
void Survey(const ModelProto& model, const Functions& functions);

}  // namespace tensorsan::onnx
