#pragma once

#include "formats/tensorflow/lowering.h"

// What control flow needs of lists.
namespace tensorsan::tf {

// Zeros for a list that has no buffer yet, shaped like another's as far as that is known. A write fits the
// rest.
Value* BlankBuffer(Lowering& c, const List& list, const TensorType& like);

// The list after a loop has written a row of `items` in each trip. Without `indices`, it has pushed them.
const List* WithRows(Lowering& c, const List& list, Value* indices, Value* items);

}  // namespace tensorsan::tf
