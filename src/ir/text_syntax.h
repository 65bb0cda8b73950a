#pragma once

#include <string>
#include <string_view>

namespace tensorsan {

inline constexpr int kTextVersion = 1;

bool IsIdentifierCharacter(char character);
bool IsIdentifier(std::string_view text);

// In double quotes, with \", \\ and \xNN escapes, and safe on a terminal.
std::string StringLiteral(std::string_view text);

}  // namespace tensorsan
