#pragma once

#include <cstdint>
#include <string_view>

#include "formats/onnx/proto.h"

// The operators of ai.onnx.ml, ONNX's domain for classical machine learning.
namespace tensorsan::onnx {

inline constexpr std::string_view kClassicalDomain = "ai.onnx.ml";

// The version of that domain in which one of our operators is written, or zero if it belongs to another.
int64_t ClassicalOpsetOf(std::string_view op);

}  // namespace tensorsan::onnx
