#pragma once

#include "formats/onnx/proto.h"
#include "formats/onnx/survey.h"
#include "formats/onnx/tensor_reader.h"
#include "ir/model.h"

namespace tensorsan::onnx {

// Gives a model's graph and ports. It must have passed the survey, and its nodes must be sorted.
Model Import(const ModelProto& proto, const Functions& functions, TensorReader& tensors);

}  // namespace tensorsan::onnx
