#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tensorsan::stablehlo {

// The tokens of MLIR's text. Each reader skips the space and the comments before its token.
class Scanner {
 public:
  // Reads `part`, and counts lines from the start of `file`.
  Scanner(std::string_view file, std::string_view part) : file_(file), rest_(part) {}

  std::string_view file() const { return file_; }
  const char* Position();
  bool AtEnd();
  char Peek();  // Zero at the end.

  bool Sees(std::string_view marks);
  bool Take(std::string_view marks);
  void Need(std::string_view marks);

  std::string_view PeekWord();  // Empty if there is none.
  bool TakeWord(std::string_view word);
  std::string_view Word();

  std::string_view Name(char sigil);  // Of %value, @symbol, #alias or ^block, without the sigil.
  std::string_view String();          // Without the quotes, and with its escapes.
  bool SeesNumber();
  std::string_view Number();
  int64_t Integer();

  // What lies between the next bracket, of any sort, and its partner.
  std::string_view Bracketed();

  // Throws "line 7: expected `what`, but found ...".
  [[noreturn]] void Expected(std::string_view what);

  // Throws if brackets or regions are open `depth` deep, and that is past the limit.
  void CheckNesting(int depth);

 private:
  void SkipSpace();
  std::string_view Advance(size_t count);

  std::string_view file_;
  std::string_view rest_;
};

// Takes time in proportion to the file, so it is for errors.
int64_t LineOf(std::string_view file, const char* position);

std::string Unescaped(std::string_view string);

// Negative if it is no such digit.
int HexDigit(char letter);

}  // namespace tensorsan::stablehlo
