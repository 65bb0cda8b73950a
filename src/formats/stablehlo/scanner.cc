#include "formats/stablehlo/scanner.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/limits.h"

namespace tensorsan::stablehlo {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }
bool StartsWord(char letter) { return letter == '_' || ((letter | 32) >= 'a' && (letter | 32) <= 'z'); }
bool ContinuesWord(char letter) {
  return StartsWord(letter) || IsDigit(letter) || letter == '.' || letter == '$';
}

}  // namespace

void Scanner::SkipSpace() {
  while (!rest_.empty()) {
    const char letter = rest_.front();
    if (letter == ' ' || letter == '\n' || letter == '\t' || letter == '\r') {
      Advance(1);
    } else if (letter == '/' && rest_.starts_with("//")) {
      Advance(rest_.find_first_of("\r\n"));
    } else {
      return;
    }
  }
}

std::string_view Scanner::Advance(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  return taken;
}

const char* Scanner::Position() {
  SkipSpace();
  return rest_.data();
}

bool Scanner::AtEnd() {
  SkipSpace();
  return rest_.empty();
}

char Scanner::Peek() { return AtEnd() ? '\0' : rest_.front(); }

bool Scanner::Sees(std::string_view marks) { return !AtEnd() && rest_.starts_with(marks); }

bool Scanner::Take(std::string_view marks) { return Sees(marks) && !Advance(marks.size()).empty(); }

void Scanner::Need(std::string_view marks) {
  if (!Take(marks)) Expected(Quoted(marks));
}

std::string_view Scanner::PeekWord() {
  if (!StartsWord(Peek())) return {};
  return {rest_.begin(), std::ranges::find_if_not(rest_, ContinuesWord)};
}

bool Scanner::TakeWord(std::string_view word) { return PeekWord() == word && Take(word); }

std::string_view Scanner::Word() {
  const std::string_view word = PeekWord();
  if (word.empty()) Expected("a name");
  return Advance(word.size());
}

std::string_view Scanner::Name(char sigil) {
  Need({&sigil, 1});
  if (rest_.starts_with('"')) return String();
  const auto continues = [](char letter) { return ContinuesWord(letter) || letter == '-'; };
  const size_t length = std::ranges::find_if_not(rest_, continues) - rest_.begin();
  if (length == 0) Expected("a name");
  return Advance(length);
}

std::string_view Scanner::String() {
  if (Peek() != '"') Expected("a string");
  // Weights are strings, so this searches instead of stepping.
  for (size_t end = rest_.find('"', 1); end != kNowhere; end = rest_.find('"', end + 1)) {
    const size_t backslashes = end - 1 - rest_.find_last_not_of('\\', end - 1);
    if (backslashes % 2 == 0) return Advance(end + 1).substr(1, end - 1);
  }
  Advance(kNowhere);
  Expected("the end of a string");
}

bool Scanner::SeesNumber() {
  return IsDigit(Peek()) || (Peek() == '-' && rest_.size() > 1 && IsDigit(rest_[1]));
}

std::string_view Scanner::Number() {
  if (!SeesNumber()) Expected("a number");
  size_t end = 1;
  const auto is_sign_of_exponent = [&] {
    return (rest_[end] == '+' || rest_[end] == '-') && (rest_[end - 1] | 32) == 'e';
  };
  while (end < rest_.size() && (ContinuesWord(rest_[end]) || is_sign_of_exponent())) ++end;
  return Advance(end);
}

int64_t Scanner::Integer() {
  SkipSpace();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
  if (error != std::errc()) Expected("an integer of at most 64 bits");
  Advance(end - rest_.data());
  return value;
}

std::string_view Scanner::Bracketed() {
  constexpr std::string_view kOpening = "([{<";
  constexpr std::string_view kClosing = ")]}>";
  if (kOpening.find(Peek()) == kNowhere) Expected("a bracket");
  const char* first = rest_.data() + 1;
  int64_t depth = 0;
  do {
    if (AtEnd()) Expected("a closing bracket");
    if (Peek() == '"') {
      String();
    } else if (!Take("->")) {
      const char letter = Advance(1)[0];
      depth += (kOpening.find(letter) != kNowhere ? 1 : 0) - (kClosing.find(letter) != kNowhere ? 1 : 0);
    }
  } while (depth > 0);
  return {first, rest_.data() - 1};
}

void Scanner::Expected(std::string_view what) {
  constexpr size_t kShown = 24;
  const int64_t line = LineOf(file_, Position());
  const std::string_view found = file_.substr(rest_.data() - file_.data(), kShown);
  if (found.empty()) {
    throw Error(ErrorKind::kInvalid, Format("line {}: expected {}, but the file ends", line, what),
                "the file is cut short: write or download it again");
  }
  Fail(ErrorKind::kInvalid, "line {}: expected {}, but found {}", line, what,
       Quoted(found.substr(0, found.find_first_of("\r\n"))));
}

void Scanner::CheckNesting(int depth) {
  if (depth <= kMaxNesting) return;
  throw Error(ErrorKind::kLimit,
              Format("line {}: it nests deeper than the limit of {}", LineOf(file_, Position()), kMaxNesting),
              "export the model with less nesting");
}

int64_t LineOf(std::string_view file, const char* position) {
  return 1 + std::ranges::count(file.substr(0, position - file.data()), '\n');
}

int HexDigit(char letter) {
  if (IsDigit(letter)) return letter - '0';
  return (letter | 32) >= 'a' && (letter | 32) <= 'f' ? (letter | 32) - 'a' + 10 : -1;
}

std::string Unescaped(std::string_view string) {
  std::string text;
  for (size_t i = 0; i < string.size(); ++i) {
    if (string[i] != '\\' || i + 1 == string.size()) {
      text += string[i];
    } else if (i + 2 < string.size() && HexDigit(string[i + 1]) >= 0 && HexDigit(string[i + 2]) >= 0) {
      text += static_cast<char>(HexDigit(string[i + 1]) * 16 + HexDigit(string[i + 2]));
      i += 2;
    } else {
      const char letter = string[++i];
      text += letter == 'n' ? '\n' : letter == 't' ? '\t' : letter;
    }
  }
  return text;
}

}  // namespace tensorsan::stablehlo
