#pragma once

#include <charconv>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/function_ref.h"

namespace tensorsan::serve {

// Reads JSON where it lies, so that numbers go straight into a tensor and no tree is built. Unlike
// nlohmann::json, it takes NaN and Infinity, which the protocol's clients write.
class JsonReader {
 public:
  explicit JsonReader(std::string_view text) : text_(text) {}

  size_t left() const { return text_.size() - at_; }

  // The next character that is not white space, or zero at the end.
  char Peek() {
    for (; at_ < text_.size(); ++at_) {
      const char next = text_[at_];
      if (next != ' ' && next != '\n' && next != '\r' && next != '\t') return next;
    }
    return '\0';
  }

  bool Take(char wanted) {
    if (Peek() != wanted) return false;
    ++at_;
    return true;
  }

  // Moves on only if the whole next word is a number that fits.
  template <typename T>
  bool TakeNumber(T& value) {
    Peek();
    const char* const end = text_.data() + text_.size();
    const auto [next, error] = std::from_chars(text_.data() + at_, end, value);
    if (error != std::errc() || (next != end && IsWordCharacter(*next))) return false;
    at_ = next - text_.data();
    return true;
  }

  // Likewise, and "3.0" is whole too, as far as a double is exact.
  template <typename T>
  bool TakeInteger(T& value) {
    if (TakeNumber(value)) return true;
    JsonReader ahead = *this;
    double real = 0;
    if (!ahead.TakeNumber(real) || !(std::abs(real) < 0x1p53) || real != std::trunc(real) ||
        !std::in_range<T>(static_cast<int64_t>(real))) {
      return false;
    }
    value = static_cast<T>(real);
    *this = ahead;
    return true;
  }

  bool TakeWord(std::string_view word);

  std::string String(std::string_view what);
  bool Boolean(std::string_view what);
  int64_t Count(std::string_view what);  // A whole number that is not negative.

  // The visitor must read the value. A member that is null counts as absent, and one that comes twice is
  // refused.
  void Object(std::string_view what, FunctionRef<void(const std::string& key)> visit);
  void Array(std::string_view what, FunctionRef<void()> visit);
  void Skip(int depth = 0);
  void End();

  // Throws "expected WHAT", with the place and what stands there.
  [[noreturn]] void Expected(std::string_view what);

 private:
  static bool IsWordCharacter(char character) {
    return character > ' ' && character != ',' && character != ']' && character != '}';
  }

  std::string_view NextWord();
  void ReadEscape(std::string& text);
  char32_t ReadCodeUnit();

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace tensorsan::serve
