#include "ir/text_scanner.h"

#include <algorithm>

#include "ir/text_syntax.h"

namespace tensorsan {

TextScanner::TextScanner(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  Take(0);
}

std::string_view TextScanner::Take(size_t length) {
  const std::string_view taken = text_.substr(position_, length);
  position_ += length;
  for (;;) {
    position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
    if (!text_.substr(position_).starts_with("//")) return taken;
    position_ = text_.find_first_of("\r\n", position_);
  }
}

bool TextScanner::Accept(std::string_view token) {
  const bool matches =
      IsIdentifierCharacter(token[0]) ? PeekWord() == token : text_.substr(position_).starts_with(token);
  if (matches) Take(token.size());
  return matches;
}

void TextScanner::Consume(std::string_view token) {
  if (!Accept(token)) Expected(Quoted(token));
}

std::string_view TextScanner::PeekWord() const {
  const std::string_view rest = text_.substr(position_);
  return {rest.begin(), std::ranges::find_if_not(rest, IsIdentifierCharacter)};
}

std::string_view TextScanner::Word(std::string_view expected) {
  if (PeekWord().empty()) Expected(expected);
  return Take(PeekWord().size());
}

std::string_view TextScanner::Number() {
  size_t end = position_;
  for (; end < text_.size(); ++end) {
    const bool sign = text_[end] == '-' || text_[end] == '+';
    const bool sign_fits = end == position_ || text_[end - 1] == 'e' || text_[end - 1] == 'E';
    if (sign ? !sign_fits : !IsIdentifierCharacter(text_[end])) break;
  }
  if (end == position_) Expected("a number");
  return Take(end - position_);
}

int64_t TextScanner::Integer() {
  const size_t start = position_;
  const std::string_view token = Number();
  const std::optional<int64_t> value = ParseNumber<int64_t>(token);
  if (!value) Reject(start, Format("{} is not a 64-bit integer", Quoted(token)));
  return *value;
}

std::string TextScanner::String() {
  if (Peek() != '"') Expected("a string");
  std::string value;
  for (size_t at = position_ + 1; at < text_.size() && text_[at] != '\n'; ++at) {
    if (text_[at] == '"') {
      Take(at + 1 - position_);
      return value;
    }
    if (text_[at] != '\\') {
      value += text_[at];
      continue;
    }
    const std::string_view escape = text_.substr(at + 1, 3);
    if (escape.starts_with('"') || escape.starts_with('\\')) {
      value += text_[++at];
      continue;
    }
    const bool hexadecimal = escape.size() == 3 && escape[0] == 'x';
    const auto byte = hexadecimal ? ParseHexadecimal<uint8_t>(escape.substr(1)) : std::nullopt;
    if (!byte) Reject(at, "this escape is not known", R"(the escapes are \", \\ and \xNN)");
    value += static_cast<char>(*byte);
    at += escape.size();
  }
  Reject(position_, "this string does not end on its line");
}

void TextScanner::List(std::string_view closing, FunctionRef<void()> item) {
  if (Accept(closing)) return;
  do {
    item();
  } while (Accept(","));
  if (!Accept(closing)) Expected(Format("',' or '{}'", closing));
}

void TextScanner::Reject(size_t position, const Error& error) const {
  const std::string_view before = text_.substr(0, position);
  const size_t line_start = before.rfind('\n') + 1;
  throw error.Within(Format("{}:{}", std::ranges::count(before, '\n') + 1, position - line_start + 1));
}

void TextScanner::Reject(size_t position, std::string message, std::string help) const {
  Reject(position, Error(ErrorKind::kInvalid, std::move(message), std::move(help)));
}

void TextScanner::Expected(std::string_view what) const {
  if (at_end()) Reject(position_, Format("expected {}, but the text ends", what));
  const std::string_view rest = text_.substr(position_);
  const std::string_view found =
      PeekWord().empty() ? rest.substr(0, std::max(Utf8Length(rest), 1)) : PeekWord();
  Reject(position_, Format("expected {}, not {}", what, Quoted(found)));
}

}  // namespace tensorsan
