#pragma once

#include <optional>
#include <vector>

#include "compile/part.h"

namespace tensorsan {

// Whether each result is only a selection or a new order of the first operand, and none is empty.
bool CanBeView(const Part& part);

// Where such a part's results lie, given where its operand does. A dense `source` always has an answer.
std::optional<std::vector<Layout>> ViewLayouts(const Part& part, const Layout& source);

// A sum over axes of size 1 is a reshape. A gradient has one wherever an operand might have been broadcast.
bool SumsNothing(const Part& part);

}  // namespace tensorsan
