#pragma once

#include "formats/stablehlo/scanner.h"
#include "formats/stablehlo/syntax.h"

namespace tensorsan::stablehlo {

Type ParseType(Scanner& scanner);

// Either `t`, or `(t, ...)`.
std::vector<Type> ParseResultTypes(Scanner& scanner);

// A pretty form's own attributes are not `typed`: a colon after one starts the operation's types.
Attr ParseAttribute(Scanner& scanner, bool typed, int depth = 0);

// Adds the entries of `{key = value, ...}` to a group.
void ParseDictionary(Scanner& scanner, Attr& group, int depth = 0);

}  // namespace tensorsan::stablehlo
