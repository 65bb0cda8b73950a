#pragma once

#include <string>
#include <string_view>

#include "base/format.h"

namespace tensorsan {

// Marks text up for a terminal. Without colour, it changes nothing.
struct Palette {
  bool colour = false;

  std::string Bold(std::string_view text) const { return Paint("1", text); }
  std::string Bad(std::string_view text) const { return Paint("1;31", text); }
  std::string Good(std::string_view text) const { return Paint("1;32", text); }
  std::string Notice(std::string_view text) const { return Paint("1;33", text); }
  std::string Label(std::string_view text) const { return Paint("36", text); }

  std::string Paint(std::string_view code, std::string_view text) const {
    return colour ? Format("\x1b[{}m{}\x1b[0m", code, text) : std::string(text);
  }
};

}  // namespace tensorsan
