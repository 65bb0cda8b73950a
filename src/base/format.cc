#include "base/format.h"

#include <algorithm>
#include <array>

namespace tensorsan {
namespace {

bool IsHarmful(std::string_view character) {
  const auto byte = [&](size_t i) { return static_cast<uint8_t>(character[i]); };
  switch (character.size()) {
    case 1:
      return byte(0) < 0x20 || byte(0) == 0x7f;
    case 2:
      return byte(0) == 0xc2 && byte(1) < 0xa0;  // The C1 controls.
    case 3: {
      const int code = (byte(0) & 0x0f) << 12 | (byte(1) & 0x3f) << 6 | (byte(2) & 0x3f);
      return (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    }
    default:
      return false;
  }
}

}  // namespace

std::string Counted(int64_t count, std::string_view noun) {
  return Format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string FormatBytes(double bytes) {
  if (bytes < 1024) return Counted(static_cast<int64_t>(bytes), "byte");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (bytes /= 1024; bytes >= 1024 && unit + 1 < kUnits.size(); bytes /= 1024) ++unit;
  return Format("{:.1f} {}", bytes, kUnits[unit]);
}

int Utf8Length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  const int length = lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
  if (length == 0 || text.size() < length) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (int i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || (code >= 0xd800 && code < 0xe000) || code > 0x10ffff ? 0 : length;
}

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const int length = Utf8Length(text);
    const std::string_view character = text.substr(0, length == 0 ? 1 : length);
    if (length == 0 || IsHarmful(character)) {
      for (const char byte : character) result += Format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else {
      result += character;
    }
    text.remove_prefix(character.size());
  }
  return result;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 300;
  size_t length = 0;
  while (length < std::min(text.size(), kLongest)) length += std::max(Utf8Length(text.substr(length)), 1);
  return Format("'{}{}'", Printable(text.substr(0, length)), length < text.size() ? "..." : "");
}

}  // namespace tensorsan
