#pragma once

#include "base/function_ref.h"
#include "formats/tensorflow/lowering.h"

// Branches and loops. The variables that they write, and the parts of lists, become results like any other.
namespace tensorsan::tf {

Items BuildIf(Lowering& c, Value* condition, FunctionRef<Items(const Frame&, bool)> branch);

// Gives what the branch of that number does. An int64 scalar beyond the branches chooses the last.
Items BuildSwitch(Lowering& c, Value* index, int64_t count, FunctionRef<Items(const Frame&, int64_t)> branch);

using Callee = FunctionRef<Items(const Frame&, const Items&)>;

Items BuildWhile(Lowering& c, const Items& initial, Callee condition, Callee body);

// What TensorFlow takes for true: a scalar that is not zero, or any other tensor that is not empty.
Value* Truth(Lowering& c, Value* value);

// Throws unless a branch or a trip gives the same kind of thing as the other. `position` is for the message.
void RequireAlike(const Item& a, const Item& b, size_t position);

// The tensors of an item: the real and imaginary parts, or a list's buffer and its marks.
Values PartsOf(const Lowering& c, const Item& item);

// An item like `model`, of the next values.
Item FromParts(const Lowering& c, Item model, Values::const_iterator& next);

// The list, with a buffer like that of `other` if only that has one.
Item WithBufferLike(Lowering& c, const Item& item, const Item& other);

// Whether a variable has a value outside the region that wrote it.
bool Outlives(const Variable& variable, const State& outside);

}  // namespace tensorsan::tf
