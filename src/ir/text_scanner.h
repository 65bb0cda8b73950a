#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/function_ref.h"

namespace tensorsan {

// A cursor over the text IR that skips white space and comments. Its errors start with "line:column: ".
class TextScanner {
 public:
  explicit TextScanner(std::string_view text);

  std::string_view text() const { return text_; }
  size_t position() const { return position_; }  // Of the next token.
  bool at_end() const { return position_ == text_.size(); }
  char Peek() const { return at_end() ? '\0' : text_[position_]; }

  // A token that is made of identifier characters matches only a whole word.
  bool Accept(std::string_view token);
  void Consume(std::string_view token);

  std::string_view PeekWord() const;
  std::string_view Word(std::string_view expected);
  std::string_view Number();  // Unchecked: a sign, a word, and the sign of an exponent.
  int64_t Integer();
  std::string String();

  // Reads items, with commas between them, and then the closing token.
  void List(std::string_view closing, FunctionRef<void()> item);

  [[noreturn]] void Reject(size_t position, const Error& error) const;
  [[noreturn]] void Reject(size_t position, std::string message, std::string help = {}) const;
  [[noreturn]] void Expected(std::string_view what) const;

  // Gives a position to an error that the action throws.
  template <typename Action>
  auto At(size_t position, Action action) const {
    try {
      return action();
    } catch (const Error& error) {
      Reject(position, error);
    }
  }

 private:
  std::string_view Take(size_t length);

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace tensorsan
