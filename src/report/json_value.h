#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tensorsan {

inline nlohmann::ordered_json TextOrNull(const std::string& text) {
  return text.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(text);
}

}  // namespace tensorsan
