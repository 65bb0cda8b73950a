#pragma once

#include "formats/onnx/sequence.h"

// The operators of ai.onnx.ml that take or give maps.
namespace tensorsan::onnx {

bool IsMapOp(const OperatorId& op);

// The draft's operands are ignored.
Item BuildMapOp(Builder& builder, Draft draft, const Items& operands);

}  // namespace tensorsan::onnx
