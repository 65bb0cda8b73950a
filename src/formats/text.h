#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

// Without the ASCII white space at both ends.
std::string_view Trim(std::string_view text);

// Changes only ASCII letters.
std::string Lowercase(std::string_view text);

// Keeps empty pieces, so there is always at least one.
std::vector<std::string_view> SplitAt(std::string_view text, char separator);

// A text file as UTF-8, without its byte order mark. UTF-16 needs that mark.
std::string DecodeText(std::string_view bytes);

}  // namespace tensorsan
