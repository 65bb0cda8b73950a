#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

using TableRows = std::vector<std::vector<std::string>>;

// Lines up cells, and makes them safe to print. `alignment` has a '<' or a '>' for each column.
std::string FormatTable(const TableRows& rows, std::string_view alignment, std::string_view indent = "  ");

}  // namespace tensorsan
