#pragma once

#include "formats/tensorflow/lowering.h"

// Accesses to variables. Each write gives the frame a new value, so data flow alone orders the graph.
namespace tensorsan::tf {

// The resource that is the step's input at `position`.
Variable& VariableAt(const Lowering& c, size_t position);

// These two note the access, for the search for races.
Item Load(const Lowering& c, Variable& variable);
void Store(const Lowering& c, Variable& variable, const Item& item);

Value* ReadVariable(Lowering& c, Variable& variable);

// A false that stands for all assertions so far. The model's first output waits for it. Null if there are
// none.
Value* Assertions(Resources& resources, const Frame& frame);

}  // namespace tensorsan::tf
