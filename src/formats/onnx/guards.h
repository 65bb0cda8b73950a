#pragma once

#include <memory>

#include "formats/onnx/message.h"
#include "formats/onnx/proto.h"
#include "ir/graph.h"

// ONNX has nothing like a Guard. A file holds it as a local function that gives the value, or not at all.
namespace tensorsan::onnx {

inline constexpr OperatorId kGuardId{.domain = "tensorsan", .name = "Guard"};

// The FunctionProto through which other runtimes run a Guard.
Message GuardFunction(int64_t opset);

// A copy without Guards, and without what only their conditions need. Null if there are none.
std::unique_ptr<Graph> WithoutGuards(const Graph& graph);

}  // namespace tensorsan::onnx
