#include "ir/text_syntax.h"

#include <algorithm>

#include "base/format.h"

namespace tensorsan {

bool IsIdentifierCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '.';
}

bool IsIdentifier(std::string_view text) {
  return !text.empty() && text[0] >= 'A' && std::ranges::all_of(text, IsIdentifierCharacter);
}

bool IsDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string StringLiteral(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    if (character == '"' || character == '\\') escaped += '\\';
    escaped += character;
  }
  return Format("\"{}\"", Printable(escaped));
}

}  // namespace tensorsan
