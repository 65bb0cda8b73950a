#pragma once

#include <string>
#include <string_view>

#include "base/format.h"

namespace tensorsan {

// Any text, safe between tags and in a quoted attribute.
inline std::string Escaped(std::string_view text) {
  std::string html;
  for (const char letter : Printable(text)) {
    const bool is_special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    html += is_special ? Format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
  }
  return html;
}

// For a label with room for `width` characters. The end of a name tells more than its start.
inline std::string EscapedTail(std::string_view text, size_t width) {
  if (text.size() <= width) return Escaped(text);
  text.remove_prefix(text.size() - width + 1);
  while (!text.empty() && (text[0] & 0xc0) == 0x80) text.remove_prefix(1);
  return "&hellip;" + Escaped(text);
}

}  // namespace tensorsan
