#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

// A pattern in RE2's syntax, without its Unicode classes. Matching takes time linear in the text.
class Regex {
 public:
  // Throws if the pattern is malformed, unsupported or very large.
  explicit Regex(std::string_view pattern);

  bool MatchesAll(std::string_view text) const;

 private:
  friend class RegexParser;

  // `ranges` holds the first and the last character of each.
  struct Class {
    std::u32string ranges;
    bool negated = false;
    bool ignores_case = false;
    bool Contains(char32_t point) const;
  };

  enum class Kind : uint8_t {
    kClass,
    kFork,
    kJump,
    kTextStart,
    kTextEnd,
    kLineStart,
    kLineEnd,
    kEdge,
    kNoEdge
  };

  // `argument` is the number of a class, or the distance of a jump. A fork both jumps and goes on.
  struct Step {
    Kind kind;
    int64_t argument = 0;
  };

  static bool Holds(Kind assertion, std::u32string_view text, size_t position);

  std::vector<Class> classes_;
  std::vector<Step> steps_;
};

}  // namespace tensorsan
