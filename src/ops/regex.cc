#include "ops/regex.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/limits.h"
#include "ops/unicode.h"

namespace tensorsan {
namespace {

using namespace std::string_view_literals;

constexpr char32_t kLastPoint = 0x10ffff;
constexpr int64_t kMostRepeats = 1000;
constexpr int64_t kMostSteps = 100'000;
constexpr std::u32string_view kWord = U"09AZ__az";

// The ranges of each are in order.
constexpr auto kNamedClasses = std::to_array<std::array<std::u32string_view, 2>>({
    {U"alnum", U"09AZaz"},
    {U"alpha", U"AZaz"},
    {U"ascii", U"\0\x7f"sv},
    {U"blank", U"\t\t  "},
    {U"cntrl", U"\0\x1f\x7f\x7f"sv},
    {U"digit", U"09"},
    {U"graph", U"!~"},
    {U"lower", U"az"},
    {U"print", U" ~"},
    {U"punct", U"!/:@[`{~"},
    {U"space", U"\t\r  "},
    {U"upper", U"AZ"},
    {U"word", kWord},
    {U"xdigit", U"09AFaf"},
});

bool InRanges(std::u32string_view ranges, char32_t point) {
  for (size_t i = 0; i < ranges.size(); i += 2) {
    if (point >= ranges[i] && point <= ranges[i + 1]) return true;
  }
  return false;
}

std::u32string Complement(std::u32string_view ranges) {
  std::u32string others;
  char32_t next = 0;
  for (size_t i = 0; i < ranges.size(); next = ranges[i + 1] + 1, i += 2) {
    if (ranges[i] > next) others += {next, ranges[i] - 1};
  }
  return others += {next, kLastPoint};
}

}  // namespace

class RegexParser {
 public:
  RegexParser(std::string_view pattern, Regex& regex)
      : pattern_(pattern), points_(CodePoints(pattern)), rest_(points_), regex_(regex) {}

  void Parse() {
    Check(std::ssize(points_) <= kMostSteps, "there is too much to match", ErrorKind::kLimit);
    regex_.steps_ = Alternatives({}, 0);
    Check(rest_.empty(), "a ')' closes nothing");
  }

 private:
  using Kind = Regex::Kind;
  using Steps = std::vector<Regex::Step>;

  struct Flags {
    bool ignores_case = false;
    bool dot_takes_newline = false;
    bool multiline = false;
  };

  void Check(bool holds, std::string_view problem, ErrorKind kind = ErrorKind::kInvalid) const {
    if (!holds) Fail(kind, "in the pattern {}, {}", Quoted(pattern_), problem);
  }

  bool Take(std::u32string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t Next() {
    Check(!rest_.empty(), "a bracket or an escape is left open");
    return std::exchange(rest_, rest_.substr(1))[0];
  }

  std::optional<int64_t> Number(size_t base, int most_digits) {
    std::optional<int64_t> number;
    for (; most_digits > 0 && !rest_.empty(); --most_digits, Next()) {
      const size_t digit = U"0123456789abcdef"sv.find(rest_[0] < 'a' ? ToLower(rest_[0]) : rest_[0]);
      if (digit >= base) break;
      number = number.value_or(0) * base + digit;
    }
    return number;
  }

  void Append(Steps& steps, const Steps& more) {
    steps.insert(steps.end(), more.begin(), more.end());
    copied_ += std::ssize(more);
    Check(std::ssize(steps) <= kMostSteps && copied_ <= 100 * kMostSteps, "there is too much to match",
          ErrorKind::kLimit);
  }

  Steps Alternatives(Flags flags, int depth) {
    Check(depth <= kMaxNesting, "groups nest too deeply", ErrorKind::kLimit);
    Steps all;
    std::vector<int64_t> exits;
    for (bool more = true; more;) {
      Steps sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
        Append(sequence, Repeated(Atom(flags, depth)));
      more = Take(U"|");
      if (more) Append(all, {{Kind::kFork, std::ssize(sequence) + 2}});
      Append(all, sequence);
      if (more) exits.push_back(std::ssize(all));
      if (more) Append(all, {{Kind::kJump}});
    }
    for (const int64_t exit : exits) all[exit].argument = std::ssize(all) - exit;
    return all;
  }

  // The least and the most repeats, if a quantifier follows. A most of -1 means no limit.
  std::optional<std::pair<int64_t, int64_t>> Quantifier() {
    if (Take(U"*")) return {{0, -1}};
    if (Take(U"+")) return {{1, -1}};
    if (Take(U"?")) return {{0, 1}};
    const std::u32string_view start = rest_;
    if (const std::optional<int64_t> least = Take(U"{") ? Number(10, 9) : std::nullopt) {
      const int64_t most = Take(U",") ? Number(10, 9).value_or(-1) : *least;
      if (Take(U"}")) return {{*least, most}};
    }
    rest_ = start;
    return std::nullopt;
  }

  Steps Repeated(Steps atom) {
    const auto repeats = Quantifier();
    if (!repeats) return atom;
    const auto [least, most] = *repeats;
    Check(std::max(least, most) <= kMostRepeats && (most < 0 || least <= most),
          "a count of repeats is out of range");
    Take(U"?");  // Laziness does not change what can match.
    const int64_t size = std::ssize(atom);
    Steps steps;
    for (int64_t i = 0; i < std::max(least, most); ++i) {
      if (i >= least) Append(steps, {{Kind::kFork, size + 1}});
      Append(steps, atom);
    }
    if (most >= 0) return steps;
    if (least == 0) {
      Append(steps, {{Kind::kFork, size + 2}});
      Append(steps, atom);
    }
    Append(steps, {{Kind::kFork, -size}});
    return steps;
  }

  Steps OneOf(std::u32string ranges, const Flags& flags, bool negated = false) {
    regex_.classes_.push_back({std::move(ranges), negated, flags.ignores_case});
    return {{Kind::kClass, std::ssize(regex_.classes_) - 1}};
  }

  Steps Atom(Flags& flags, int depth) {
    Check(!Quantifier(), "a repetition has nothing to repeat");
    if (Take(U"(")) return Group(flags, depth);
    if (Take(U"[")) return Brackets(flags);
    if (Take(U".")) return OneOf(flags.dot_takes_newline ? U"" : U"\n\n", {}, true);
    if (Take(U"^")) return {{flags.multiline ? Kind::kLineStart : Kind::kTextStart}};
    if (Take(U"$")) return {{flags.multiline ? Kind::kLineEnd : Kind::kTextEnd}};
    if (Take(U"\\A")) return {{Kind::kTextStart}};
    if (Take(U"\\z")) return {{Kind::kTextEnd}};
    if (Take(U"\\b")) return {{Kind::kEdge}};
    if (Take(U"\\B")) return {{Kind::kNoEdge}};
    if (const auto ranges = EscapedClass()) return OneOf(*ranges, flags);
    return OneOf(std::u32string(2, Character()), flags);
  }

  Steps Group(Flags& outer, int depth) {
    Flags flags = outer;
    if (Take(U"?P<") || Take(U"?<")) {
      do {
        Check(InRanges(kWord, Next()), "a group has a bad name, or looks behind, which RE2 does not allow");
      } while (!Take(U">"));
    } else if (Take(U"?")) {
      for (bool sets = true; !Take(U":");) {
        const char32_t flag = Next();
        if (flag == ')') {
          outer = flags;
          return {};
        }
        Check(U"-imsU"sv.find(flag) != std::u32string_view::npos,
              "a group has a flag that RE2 does not allow");
        if (flag == '-') sets = false;
        if (flag == 'i') flags.ignores_case = sets;
        if (flag == 'm') flags.multiline = sets;
        if (flag == 's') flags.dot_takes_newline = sets;
      }
    }
    Steps steps = Alternatives(flags, depth + 1);
    Check(Take(U")"), "a '(' is left open");
    return steps;
  }

  Steps Brackets(const Flags& flags) {
    const bool negated = Take(U"^");
    std::u32string ranges;
    do {
      std::optional<std::u32string> named = EscapedClass();
      if (!named) named = NamedClass();
      if (named) {
        ranges += *named;
        continue;
      }
      const char32_t first = Character();
      const char32_t last = !rest_.starts_with(U"-]") && Take(U"-") ? Character() : first;
      Check(first <= last, "a range runs backward");
      ranges += {first, last};
    } while (!Take(U"]"));
    return OneOf(std::move(ranges), flags, negated);
  }

  std::optional<std::u32string> NamedClass() {
    if (!rest_.starts_with(U"[:")) return std::nullopt;
    for (const auto& [name, ranges] : kNamedClasses) {
      if (Take(U"[:" + std::u32string(name) + U":]")) return std::u32string(ranges);
      if (Take(U"[:^" + std::u32string(name) + U":]")) return Complement(ranges);
    }
    Check(rest_.find(U":]") == std::u32string_view::npos, "a class has an unknown name");
    return std::nullopt;
  }

  std::optional<std::u32string> EscapedClass() {
    for (const auto& [letter, ranges] : {std::pair(U'd', U"09"sv), {U's', U"\t\n\f\r  "sv}, {U'w', kWord}}) {
      if (Take(std::u32string{'\\', letter})) return std::u32string(ranges);
      if (Take(std::u32string{'\\', ToUpper(letter)})) return Complement(ranges);
    }
    return std::nullopt;
  }

  char32_t Character() {
    if (!Take(U"\\")) return Next();
    if (rest_.starts_with('0') ||
        (rest_.size() > 1 && InRanges(U"17", rest_[0]) && InRanges(U"07", rest_[1])))
      return *Number(8, 3);
    if (Take(U"x")) {
      const bool is_braced = Take(U"{");
      const size_t before = rest_.size();
      const int64_t point = Number(16, is_braced ? 8 : 2).value_or(-1);
      Check(point >= 0 && point <= kLastPoint && (is_braced ? Take(U"}") : before - rest_.size() == 2),
            "a '\\x' is malformed");
      return point;
    }
    const char32_t escaped = Next();
    if (const size_t at = U"afnrtv"sv.find(escaped); at != std::u32string_view::npos)
      return "\a\f\n\r\t\v"[at];
    if (InRanges(U"09AZaz", escaped))
      Check(false, Format("the escape '\\{}' is not supported", static_cast<char>(escaped)),
            ErrorKind::kUnsupported);
    return escaped;
  }

  std::string_view pattern_;
  std::u32string points_;
  std::u32string_view rest_;
  Regex& regex_;
  int64_t copied_ = 0;
};

Regex::Regex(std::string_view pattern) { RegexParser(pattern, *this).Parse(); }

bool Regex::Class::Contains(char32_t point) const {
  return negated != (InRanges(ranges, point) || (ignores_case && (InRanges(ranges, ToLower(point)) ||
                                                                  InRanges(ranges, ToUpper(point)))));
}

bool Regex::Holds(Kind assertion, std::u32string_view text, size_t position) {
  if (assertion == Kind::kTextStart) return position == 0;
  if (assertion == Kind::kTextEnd) return position == text.size();
  const char32_t before = position > 0 ? text[position - 1] : '\n';
  const char32_t after = position < text.size() ? text[position] : '\n';
  if (assertion == Kind::kLineStart) return before == '\n';
  if (assertion == Kind::kLineEnd) return after == '\n';
  return (InRanges(kWord, before) != InRanges(kWord, after)) == (assertion == Kind::kEdge);
}

// Follows all ways through the steps side by side, and visits each step at most once for each character.
bool Regex::MatchesAll(std::string_view text) const {
  const std::u32string points = CodePoints(text);
  std::vector<size_t> visited_at(steps_.size() + 1, SIZE_MAX);
  std::vector<size_t> now = {0};
  std::vector<size_t> next;
  for (size_t position = 0; !now.empty(); ++position, now.swap(next)) {
    while (!now.empty()) {
      const size_t at = now.back();
      now.pop_back();
      if (std::exchange(visited_at[at], position) == position || at == steps_.size()) continue;
      const auto [kind, argument] = steps_[at];
      if (kind == Kind::kClass) {
        if (position < points.size() && classes_[argument].Contains(points[position])) next.push_back(at + 1);
      } else if (kind == Kind::kFork || kind == Kind::kJump) {
        now.push_back(at + argument);
        if (kind == Kind::kFork) now.push_back(at + 1);
      } else if (Holds(kind, points, position)) {
        now.push_back(at + 1);
      }
    }
  }
  return visited_at.back() == points.size();
}

}  // namespace tensorsan
