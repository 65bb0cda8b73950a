#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

namespace tensorsan::tf {

// The user's line for each node that has a stack trace.
class SourceLines {
 public:
  // A GraphDebugInfo.
  void Add(std::string_view message);

  // "model.py:42", or empty. The main graph's name is empty.
  std::string Find(std::string_view node, std::string_view function) const;

 private:
  std::unordered_map<std::string, std::string> lines_;
};

}  // namespace tensorsan::tf
