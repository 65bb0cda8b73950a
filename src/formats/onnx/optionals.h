#pragma once

#include "formats/onnx/sequence.h"

// An optional is the item that it may hold, and a flag. An empty one holds a stand-in of the right type.
namespace tensorsan::onnx {

bool IsOptionalOp(const OperatorId& op);

// `type` is the attribute of that name, or null. The draft lacks it, and its operands are ignored.
Item BuildOptionalOp(Builder& builder, Draft draft, const Items& operands, const TypeProto* type);

// An optional stays as it is.
Item AsOptional(Builder builder, Item item);

// What an optional holds. If it is empty, the run stops. Any other item stays as it is.
Item Unwrapped(Builder builder, Item item);

}  // namespace tensorsan::onnx
