#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace tensorsan {

template <typename... Args>
std::string Format(fmt::format_string<Args...> pattern, Args&&... args) {
  return fmt::vformat(pattern, fmt::make_format_args(args...));
}

// Joins `spell(item)` for each item.
template <typename Range, typename Spell>
std::string Join(const Range& items, std::string_view separator, Spell spell) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!std::exchange(first, false)) text += separator;
    text += spell(item);
  }
  return text;
}

template <typename Range>
std::string Join(const Range& items, std::string_view separator = ", ") {
  return Join(items, separator, [](const auto& item) { return Format("{}", item); });
}

// "1 error", "2 errors".
std::string Counted(int64_t count, std::string_view noun);

// "512 bytes", "1.5 MiB".
std::string FormatBytes(double bytes);

// Text from a user's file, safe on one line of a terminal: control characters, direction overrides and
// broken UTF-8 become escapes such as \x1b.
std::string Printable(std::string_view text);

// Printable(text) in single quotes, shortened when it is very long.
std::string Quoted(std::string_view text);

// The bytes in the UTF-8 character that starts `text`, or 0 if it is malformed.
int Utf8Length(std::string_view text);

}  // namespace tensorsan
