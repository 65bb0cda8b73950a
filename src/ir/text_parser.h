#pragma once

#include <memory>
#include <string_view>

#include "base/function_ref.h"
#include "ir/graph.h"

namespace tensorsan {

using OpMaker = FunctionRef<Op(std::string_view name, const Attributes& attributes)>;

// Reads the form of docs/text-ir.md into a graph that Verify accepts. An error starts with "line:column: ".
std::unique_ptr<Graph> ParseGraph(std::string_view text, OpMaker make_op);

// Whether the bytes start as that form does.
bool LooksLikeTextIr(std::string_view bytes);

}  // namespace tensorsan
