#include "base/byte_count.h"

#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

namespace tensorsan {

std::optional<int64_t> ParseByteCount(std::string_view text) {
  const size_t digits = text.find_first_not_of("0123456789.");
  if (digits == std::string_view::npos) return std::nullopt;
  double number = 0;
  const std::string_view amount = text.substr(0, digits);
  const auto [end, error] = std::from_chars(amount.data(), amount.data() + amount.size(), number);
  if (error != std::errc() || end != amount.data() + amount.size()) return std::nullopt;
  std::string unit(text.substr(digits + (text[digits] == ' ' ? 1 : 0)));
  for (char& letter : unit) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  const size_t power = std::string_view("KMGT").find(unit[0]);
  if (power == std::string_view::npos) return std::nullopt;
  if (unit.size() > 1 && unit.substr(1) != "B" && unit.substr(1) != "IB") return std::nullopt;
  const double bytes = std::ldexp(number, 10 * static_cast<int>(power + 1));
  return bytes >= 1 && bytes < 0x1p62 ? std::optional(static_cast<int64_t>(bytes)) : std::nullopt;
}

}  // namespace tensorsan
