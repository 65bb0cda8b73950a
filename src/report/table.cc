#include "report/table.h"

#include <algorithm>

#include "base/format.h"

namespace tensorsan {
namespace {

// One very long name should not push every other row's cells off the screen.
constexpr size_t kWidestColumn = 60;

size_t CharacterCount(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string FormatTable(const TableRows& rows, std::string_view alignment, std::string_view indent) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t width = CharacterCount(Printable(row[i]));
      if (width <= kWidestColumn) widths[i] = std::max(widths[i], width);
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = Printable(row[i]);
      const std::string padding(widths[i] - std::min(widths[i], CharacterCount(cell)), ' ');
      line += (alignment[i] == '>' ? padding + cell : cell + padding) + "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace tensorsan
