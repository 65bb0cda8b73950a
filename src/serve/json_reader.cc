#include "serve/json_reader.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/limits.h"
#include "ir/text_syntax.h"

namespace tensorsan::serve {
namespace {

constexpr size_t kMostMembers = 1024;

void AppendUtf8(char32_t point, std::string& text) {
  const int following = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  const unsigned lead = following == 0 ? 0 : 0xff80 >> following;
  text += static_cast<char>(lead | point >> 6 * following);
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> 6 * i & 0x3f));
}

}  // namespace

std::string_view JsonReader::NextWord() {
  Peek();
  const std::string_view rest = text_.substr(at_, 32);
  return rest.substr(0, std::ranges::find_if_not(rest, IsWordCharacter) - rest.begin());
}

void JsonReader::Expected(std::string_view what) {
  const std::string_view word = NextWord();
  Fail(ErrorKind::kInvalid, "at byte {} of the JSON: expected {}, but {}", at_, what,
       left() == 0 ? "the text ends" : "found " + Quoted(word.empty() ? text_.substr(at_, 1) : word));
}

bool JsonReader::TakeWord(std::string_view word) {
  if (Peek() != word.front() || NextWord() != word) return false;
  at_ += word.size();
  return true;
}

char32_t JsonReader::ReadCodeUnit() {
  const std::optional<uint16_t> unit = ParseHexadecimal<uint16_t>(text_.substr(at_, 4));
  if (!unit || left() < 4) Expected("four hexadecimal digits");
  at_ += 4;
  return *unit;
}

void JsonReader::ReadEscape(std::string& text) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  const char letter = left() > 0 ? text_[at_] : '\0';
  const size_t simple = kLetters.find(letter);
  if (simple == std::string_view::npos && letter != 'u') Expected("an escape");
  ++at_;
  if (letter != 'u') {
    text += kMeanings[simple];
    return;
  }
  char32_t point = ReadCodeUnit();
  if (point >= 0xd800 && point < 0xe000) {
    const bool continues = point < 0xdc00 && text_.substr(at_).starts_with("\\u");
    if (continues) at_ += 2;
    const char32_t low = continues ? ReadCodeUnit() : 0;
    if (low < 0xdc00 || low >= 0xe000) Expected("both halves of a surrogate pair");
    point = 0x10000 + ((point - 0xd800) << 10) + (low - 0xdc00);
  }
  AppendUtf8(point, text);
}

std::string JsonReader::String(std::string_view what) {
  if (!Take('"')) Expected(Format("a string as {}", what));
  std::string text;
  for (;;) {
    const size_t start = at_;
    while (at_ < text_.size() && text_[at_] != '"' && text_[at_] != '\\') ++at_;
    text += text_.substr(start, at_ - start);
    if (left() == 0) Expected("the end of a string");
    if (text_[at_++] == '"') return text;
    ReadEscape(text);
  }
}

bool JsonReader::Boolean(std::string_view what) {
  if (TakeWord("true")) return true;
  if (!TakeWord("false")) Expected(Format("true or false as {}", what));
  return false;
}

int64_t JsonReader::Count(std::string_view what) {
  int64_t count = 0;
  if (Peek() == '-' || !TakeInteger(count)) Expected(Format("a whole number of at least 0 as {}", what));
  return count;
}

void JsonReader::Object(std::string_view what, FunctionRef<void(const std::string& key)> visit) {
  if (!Take('{')) Expected(Format("an object as {}", what));
  if (Take('}')) return;
  std::set<std::string> keys;
  do {
    const auto [key, is_new] = keys.insert(String("a key"));
    if (!is_new) Fail(ErrorKind::kInvalid, "{} has the key {} twice", what, Quoted(*key));
    Require(keys.size() <= kMostMembers, "{} has more than {} members", what, kMostMembers);
    if (!Take(':')) Expected("':'");
    if (!TakeWord("null")) visit(*key);
  } while (Take(','));
  if (!Take('}')) Expected("',' or '}'");
}

void JsonReader::Array(std::string_view what, FunctionRef<void()> visit) {
  if (!Take('[')) Expected(Format("an array as {}", what));
  if (Take(']')) return;
  do {
    visit();
  } while (Take(','));
  if (!Take(']')) Expected("',' or ']'");
}

void JsonReader::Skip(int depth) {
  Require(depth <= kMaxNesting, "the JSON is nested more than {} deep", kMaxNesting);
  const char next = Peek();
  double number = 0;
  if (next == '{') {
    Object("a value", [&](const std::string&) { Skip(depth + 1); });
  } else if (next == '[') {
    Array("a value", [&] { Skip(depth + 1); });
  } else if (next == '"') {
    String("a value");
  } else if (!TakeNumber(number) && !TakeWord("true") && !TakeWord("false") && !TakeWord("null")) {
    Expected("a value");
  }
}

void JsonReader::End() {
  Peek();
  if (left() > 0) Expected("nothing more (binary data needs the header Inference-Header-Content-Length)");
}

}  // namespace tensorsan::serve
