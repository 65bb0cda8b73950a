#pragma once

#include <string_view>

#include "formats/onnx/upgrade.h"

// The standard operators that are read as several of ours, so that passes and kernels serve them too.
namespace tensorsan::onnx {

bool IsComposite(std::string_view op);

// Makes nodes that mean what a draft of any standard operator means in `opset`, and returns its results.
Values BuildStandard(Builder& builder, Draft draft, int64_t opset);

}  // namespace tensorsan::onnx
