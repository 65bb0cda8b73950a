#include "formats/arrays/csv.h"

#include <algorithm>
#include <array>
#include <string>

#include "formats/arrays/numbers.h"
#include "formats/text.h"

namespace tensorsan {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

struct Line {
  int64_t number = 0;
  std::string_view text;
};

using Cells = std::vector<std::string_view>;

[[noreturn]] void FailAt(const Line& line, std::string_view cause, std::string help) {
  throw Error(ErrorKind::kInvalid, Format("line {}{}", line.number, cause), std::move(help));
}

// A spreadsheet's error values start with # too.
bool IsComment(std::string_view text) {
  constexpr auto kErrors =
      std::to_array<std::string_view>({"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"});
  return text.starts_with('#') &&
         std::ranges::none_of(kErrors, [&](std::string_view error) { return text.starts_with(error); });
}

// Leaves out comments, and the lines that hold only separators. A quoted cell may span lines.
std::vector<Line> FilledLines(std::string_view text) {
  std::vector<Line> lines;
  int64_t number = 1;
  for (size_t begin = 0; begin < text.size();) {
    const int64_t first_number = number;
    const bool comment = IsComment(text.substr(begin));
    bool quoted = false;
    size_t end = begin;
    for (; end < text.size(); ++end) {
      if (text[end] == '"' && !comment) quoted = !quoted;
      if (text[end] != '\n' && (text[end] != '\r' || text.substr(end + 1, 1) == "\n")) continue;
      ++number;
      if (!quoted) break;
    }
    const Line line{first_number, text.substr(begin, end - begin)};
    if (quoted) FailAt(line, " opens a quotation that never ends", "close or remove it");
    if (!comment && line.text.find_first_not_of(",;|\t\r \"") != kNowhere) lines.push_back(line);
    begin = end + 1;
  }
  return lines;
}

size_t FindUnquoted(std::string_view text, char wanted) {
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (text[i] == wanted && !quoted) return i;
  }
  return kNowhere;
}

// The last line is data, whatever precedes it. A comma comes late, since it may be a decimal mark.
char FindSeparator(const Line& last) {
  const std::string_view text = Trim(last.text);
  for (const char separator : {';', '|'}) {
    if (FindUnquoted(text, separator) != kNowhere) return separator;
  }
  const size_t comma = FindUnquoted(text, ',');
  const bool comma_ends_cell = comma != kNowhere && text.find_first_of(" \t", comma) == comma + 1;
  if (!comma_ends_cell && FindUnquoted(text, '\t') != kNowhere) return '\t';
  if (comma != kNowhere) return ',';
  return FindUnquoted(text, ' ') != kNowhere ? ' ' : ',';
}

Cells SplitCells(std::string_view text, char separator) {
  Cells cells;
  for (bool more = true; more;) {
    const size_t end = FindUnquoted(text, separator);
    std::string_view cell = Trim(text.substr(0, end));
    if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"')
      cell = Trim(cell.substr(1, cell.size() - 2));
    if (separator != ' ' || !cell.empty()) cells.push_back(cell);
    more = end != kNowhere;
    if (more) text.remove_prefix(end + 1);
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// Takes a decimal comma and a typographic minus too.
std::optional<Number> ParseCell(std::string_view cell) {
  if (const std::optional<Number> number = ParseNumber(cell)) return number;
  constexpr std::string_view kMinus = "\u2212";
  std::string plain =
      cell.starts_with(kMinus) ? Format("-{}", cell.substr(kMinus.size())) : std::string(cell);
  std::ranges::replace(plain, ',', '.');
  return ParseNumber(plain);
}

bool IsNumber(std::string_view cell) { return ParseCell(cell).has_value(); }

// A damaged number, or a mark for a missing one: to skip its row as a header would lose data.
bool StandsForNumber(std::string_view cell) {
  constexpr auto kMarks = std::to_array<std::string_view>({"na", "n/a", "null", "none", "?"});
  return cell.find_first_of("0123456789+-.#$") == 0 ||
         std::ranges::find(kMarks, Lowercase(cell)) != kMarks.end();
}

bool IsHeading(const Cells& cells, size_t columns) {
  if (cells.empty()) return true;
  if (cells.size() == columns)
    return std::ranges::none_of(cells, IsNumber) && !std::ranges::all_of(cells, StandsForNumber);
  return cells.size() == 1 ? !IsNumber(cells[0])
                           : !cells[0].empty() && !IsNumber(cells[0]) && !StandsForNumber(cells[0]);
}

// Whether the cells from `first` on are 0, 1, 2..., as pandas names columns that have no names.
bool CountsFromZero(const Cells& cells, size_t first) {
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i - first)) return false;
  }
  return cells.size() > first;
}

// Whether the mark at `position` could separate thousands, as in 1,234.
bool MayGroup(std::string_view cell, size_t position) {
  const size_t first = cell.find_first_of("0123456789");
  return first < position && position - first <= 3 && cell[first] != '0' && cell.size() == position + 4 &&
         cell.find_first_not_of("0123456789", position + 1) == kNowhere;
}

// Tells whether the commas and points within cells are decimal marks.
class DecimalMarks {
 public:
  void See(const Line& line, std::string_view cell) {
    const size_t position = cell.find_first_of(",.");
    if (position == kNowhere) {
      ++plain_count_;
      return;
    }
    ++marked_count_;
    Mark& mark = cell[position] == ',' ? comma_ : point_;
    if (mark.cell.empty()) mark = {line, cell};
    mark.is_decimal |= !MayGroup(cell, position);
  }

  int64_t marked_count() const { return marked_count_; }

  void RejectAmbiguity(char separator) const {
    constexpr const char* kHelp =
        "save it with commas between columns, decimal points and no separators of thousands";
    if (!comma_.cell.empty() && !point_.cell.empty()) {
      FailAt(comma_.line,
             Format(": {} has a comma and {} a point, so the decimal mark is ambiguous", Quoted(comma_.cell),
                    Quoted(point_.cell)),
             kHelp);
    }
    // Spreadsheets write semicolons where the comma marks decimals and the point thousands. But points in
    // every cell are a program's three fixed decimals.
    const Mark& doubtful = separator == ';' ? point_ : comma_;
    if (doubtful.cell.empty() || doubtful.is_decimal || (separator == ';' && plain_count_ == 0)) return;
    FailAt(doubtful.line,
           Format(": {} is ambiguous: its mark may be for decimals or thousands", Quoted(doubtful.cell)),
           kHelp);
  }

 private:
  struct Mark {
    Line line;
    std::string_view cell;  // The first that has this mark.
    bool is_decimal = false;
  };

  Mark comma_;
  Mark point_;
  int64_t plain_count_ = 0;
  int64_t marked_count_ = 0;
};

Number ReadCell(const Line& line, const Cells& cells, size_t column) {
  const std::string_view cell = cells[column];
  if (const std::optional<Number> number = ParseCell(cell)) return *number;
  FailAt(line,
         Format(", column {}: {}", column + 1,
                cell.empty() ? "the cell is empty" : Quoted(cell) + " is not a number"),
         "below the header, keep only plain numbers, without units or separators of thousands; write nan for "
         "a gap");
}

// Where the numbers begin.
struct Corner {
  size_t row = 0;
  size_t column = 0;
};

Corner SkipHeadings(const std::vector<Line>& lines, char separator) {
  const size_t width = SplitCells(lines.back().text, separator).size();
  Corner corner;
  bool has_header = false;  // A row of units below it may start with an empty cell too.
  for (; corner.row + 1 < lines.size(); ++corner.row) {
    const Cells cells = SplitCells(lines[corner.row].text, separator);
    // pandas and R write row labels under an empty first heading.
    const bool labels_rows = cells.size() == width && width > 1 && cells[0].empty();
    if (!IsHeading(cells, width) && !(labels_rows && CountsFromZero(cells, 1))) break;
    if (labels_rows && !has_header) corner.column = 1;
    has_header |= cells.size() == width;
  }
  return corner;
}

// Trailing separators are dropped, and would take an empty last column with them.
void RejectWiderHeader(const Line& header, char separator, size_t width) {
  const size_t named = SplitCells(header.text, separator).size();
  if (separator == ' ' || named <= width) return;
  FailAt(header, Format(" is a header of {} columns, but the rows have values in only {}", named, width),
         "fill the empty columns, or remove the header");
}

}  // namespace

Tensor ParseCsv(std::string_view text) {
  const std::vector<Line> lines = FilledLines(text);
  if (lines.empty()) {
    throw Error(ErrorKind::kInvalid, "the table is empty", "write one row of numbers on each line");
  }
  const char separator = FindSeparator(lines.back());
  const auto [first_row, first_column] = SkipHeadings(lines, separator);
  const Cells first_cells = SplitCells(lines[first_row].text, separator);
  std::vector<Number> numbers;
  DecimalMarks marks;
  for (size_t row = first_row; row < lines.size(); ++row) {
    const Line& line = lines[row];
    const Cells cells = SplitCells(line.text, separator);
    for (size_t column = first_column; column < cells.size(); ++column) {
      numbers.push_back(ReadCell(line, cells, column));
      marks.See(line, cells[column]);
    }
    if (cells.size() != first_cells.size() || cells.size() <= first_column) {
      FailAt(line,
             Format(" has {}, but line {} has {}: the rows are ragged", Counted(std::ssize(cells), "column"),
                    lines[first_row].number, first_cells.size()),
             "give every row the same length; with decimal commas, separate the columns with semicolons");
    }
  }
  if (first_row > 0) RejectWiderHeader(lines[first_row - 1], separator, first_cells.size());
  marks.RejectAmbiguity(separator);
  const int64_t columns = std::ssize(first_cells) - static_cast<int64_t>(first_column);
  if (first_row == 0 && columns > 1 && CountsFromZero(first_cells, 0) &&
      2 * marks.marked_count() > std::ssize(numbers) - columns) {
    FailAt(lines[0], " is ambiguous: 0, 1, ... may be a header of column numbers, or data",
           "remove it if it is a header; otherwise write its first number as 0.0");
  }
  return TensorOfNumbers({std::ssize(numbers) / columns, columns}, numbers);
}

}  // namespace tensorsan
