#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "formats/onnx/proto.h"
#include "formats/onnx/upgrade.h"

// The standard operators that are read as several of ours, so that passes and kernels serve them too.
namespace tensorsan::onnx {

bool IsComposite(std::string_view op);

// Makes nodes that mean what a draft of any standard operator means in `opset`, and returns its results.
Values BuildStandard(Builder& builder, Draft draft, int64_t opset);

inline bool IsFlexAttention(const OperatorId& op) {
  return op.domain == "ai.onnx.preview" && op.name == "FlexAttention";
}

// The draft lacks its subgraphs. `modify` applies the one of that name, if there is one.
Value* BuildFlexAttention(Builder& builder, Draft draft,
                          FunctionRef<Value*(std::string_view, Value*)> modify);

}  // namespace tensorsan::onnx
