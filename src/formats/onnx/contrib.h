#pragma once

#include <string_view>

#include "formats/onnx/proto.h"
#include "formats/onnx/upgrade.h"

// The operators of ONNX Runtime's own domain.
namespace tensorsan::onnx {

inline constexpr std::string_view kContribDomain = "com.microsoft";

// The domain of one of our operators in a file. Most have the default one, which is empty.
std::string_view DomainOf(std::string_view op);

bool IsContrib(const OperatorId& op);

// Makes nodes that mean what a draft that passes IsContrib means, and returns its results.
Values BuildContrib(Builder& builder, Draft draft);

}  // namespace tensorsan::onnx
