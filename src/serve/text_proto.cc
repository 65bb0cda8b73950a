#include "serve/text_proto.h"

#include <cctype>

#include "base/error.h"
#include "base/limits.h"

namespace tensorsan::serve {
namespace {

class TextProtoParser {
 public:
  explicit TextProtoParser(std::string_view text) : text_(text) {}

  // `closer` is zero for the whole text.
  void ReadFields(TextField& message, char closer, int depth) {
    Require(depth <= kMaxNesting, "line {}: messages are nested more than {} deep", line_, kMaxNesting);
    while (closer == '\0' ? !AtEnd() : !Take(closer)) {
      const std::string name =
          Word(closer == '\0' ? "a field's name" : Format("a field's name or '{}'", closer));
      const bool has_colon = Take(':');
      if (!Take('[')) {
        message.fields.push_back(ReadValue(name, has_colon, depth));
      } else if (!Take(']')) {
        do {
          message.fields.push_back(ReadValue(name, has_colon, depth));
        } while (Take(','));
        if (!Take(']')) Expected("',' or ']'");
      }
      if (!Take(',')) Take(';');
    }
  }

 private:
  bool AtEnd() {
    for (bool in_comment = false; !text_.empty(); text_.remove_prefix(1)) {
      const char next = text_.front();
      in_comment = next == '#' || (in_comment && next != '\n' && next != '\r');
      if (!in_comment && std::isspace(static_cast<unsigned char>(next)) == 0) return false;
      if (next == '\n') ++line_;
    }
    return true;
  }

  bool Sees(char wanted) { return !AtEnd() && text_.front() == wanted; }

  bool Take(char wanted) {
    if (!Sees(wanted)) return false;
    text_.remove_prefix(1);
    return true;
  }

  [[noreturn]] void Expected(std::string_view what) {
    const bool ends = AtEnd();
    Fail(ErrorKind::kInvalid, "line {}: expected {}, but {}", line_, what,
         ends ? "the text ends"
              : "found " + Quoted(text_.substr(0, std::min<size_t>(text_.find_first_of(" \r\n"), 24))));
  }

  std::string Word(std::string_view what) {
    constexpr size_t kLongest = 256;  // A list repeats its name for each item.
    AtEnd();
    size_t length = 0;
    const auto belongs = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '+' || c == '.';
    };
    while (length < text_.size() && belongs(text_[length])) ++length;
    if (length == 0 || length > kLongest) Expected(what);
    const std::string_view word = text_.substr(0, length);
    text_.remove_prefix(length);
    return std::string(word);
  }

  // Of the escapes, only those of quotes and of the backslash can occur in a value that we use. Others stay.
  void AppendString(std::string& value) {
    const char quote = text_.front();
    size_t at = 1;
    for (; at < text_.size() && text_[at] != quote && text_[at] != '\n'; ++at) {
      const std::string_view pair = text_.substr(at, 2);
      if (pair == "\\\\" || pair == "\\\"" || pair == "\\'") ++at;
      value += text_[at];
    }
    Require(at < text_.size() && text_[at] == quote, "line {}: a string has no closing quote", line_);
    text_.remove_prefix(at + 1);
  }

  TextField ReadValue(const std::string& name, bool has_colon, int depth) {
    const char closer = Take('{') ? '}' : Take('<') ? '>' : '\0';
    TextField field{.name = name, .line = line_, .is_message = closer != '\0'};
    if (field.is_message) {
      ReadFields(field, closer, depth + 1);
    } else if (!has_colon) {
      Expected(Format("':' or '{{' after {}", Quoted(name)));
    } else if (Sees('"') || Sees('\'')) {
      while (Sees('"') || Sees('\'')) AppendString(field.value);
    } else {
      field.value = Word(Format("a value for {}", Quoted(name)));
    }
    return field;
  }

  std::string_view text_;
  int line_ = 1;
};

}  // namespace

TextField ParseTextProto(std::string_view text) {
  TextField message{.is_message = true};
  TextProtoParser(text).ReadFields(message, '\0', 0);
  return message;
}

}  // namespace tensorsan::serve
