#pragma once

#include <string>
#include <string_view>

namespace tensorsan {

// Throws unless the text is UTF-8.
std::u32string CodePoints(std::string_view text);

std::string Utf8(std::u32string_view points);

// One character for another, by the C library's Unicode tables and whatever the process's locale is.
char32_t ToLower(char32_t point);
char32_t ToUpper(char32_t point);

}  // namespace tensorsan
