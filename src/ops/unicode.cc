#include "ops/unicode.h"

#include <clocale>
#include <cwctype>

#include "base/error.h"

namespace tensorsan {
namespace {

constexpr char32_t kFirstBeyondAscii = 0x80;

locale_t UnicodeLocale() {
  static auto* const locale = [] {
    auto* const neutral = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return neutral != nullptr ? neutral : newlocale(LC_CTYPE_MASK, "en_US.UTF-8", nullptr);
  }();
  if (locale != nullptr) return locale;
  throw Error(ErrorKind::kUnsupported, "this system has no tables for the case of letters beyond ASCII",
              "install the locale C.UTF-8");
}

}  // namespace

std::u32string CodePoints(std::string_view text) {
  std::u32string points;
  for (std::string_view rest = text; !rest.empty();) {
    const int length = Utf8Length(rest);
    if (length == 0) Fail(ErrorKind::kInvalid, "the string {} is not UTF-8", Quoted(text));
    char32_t point = static_cast<unsigned char>(rest[0]) & (length == 1 ? 0x7f : 0x7f >> length);
    for (int i = 1; i < length; ++i) point = point << 6 | (rest[i] & 0x3f);
    points += point;
    rest.remove_prefix(length);
  }
  return points;
}

std::string Utf8(std::u32string_view points) {
  std::string text;
  for (const char32_t point : points) {
    const int more = point < kFirstBeyondAscii ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text += static_cast<char>(point >> 6 * more | (more > 0 ? 0xff80 >> more : 0));
    for (int i = more - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
  }
  return text;
}

char32_t ToLower(char32_t point) {
  if (point >= kFirstBeyondAscii) return towlower_l(point, UnicodeLocale());
  return point >= 'A' && point <= 'Z' ? point - 'A' + 'a' : point;
}

char32_t ToUpper(char32_t point) {
  if (point >= kFirstBeyondAscii) return towupper_l(point, UnicodeLocale());
  return point >= 'a' && point <= 'z' ? point - 'a' + 'A' : point;
}

}  // namespace tensorsan
