#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace tensorsan {

inline constexpr int kTextVersion = 1;

bool IsIdentifierCharacter(char character);
bool IsIdentifier(std::string_view text);
bool IsDigits(std::string_view text);

// In double quotes, with \", \\ and \xNN escapes, and safe on a terminal.
std::string StringLiteral(std::string_view text);

// These give nothing unless all of the text is one number that the type can hold.
template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

template <typename T>
std::optional<T> ParseHexadecimal(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace tensorsan
