#include "session/suppressions.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/file.h"
#include "formats/text.h"
#include "report/names.h"
#include "report/source_file.h"

namespace tensorsan {
namespace {

constexpr const char* kEntryHelp = "an entry reads like: overflow node=/layer.3/* source=model.py:42  # why";
constexpr std::string_view kNoBreakSpace = "\u00a0";  // What a paste from a web page leaves.

struct Field {
  std::string_view name;
  std::string Suppression::* pattern;
};

constexpr auto kFields = std::to_array<Field>({{"node", &Suppression::node},
                                               {"op", &Suppression::op},
                                               {"module", &Suppression::module},
                                               {"source", &Suppression::source}});

struct Line {
  std::vector<std::string> words;
  std::string comment;
};

Line SplitLine(std::string_view text) {
  Line line;
  bool in_word = false;
  bool in_quotes = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!in_quotes && text.substr(i).starts_with(kNoBreakSpace)) {
      in_word = false;
      i += kNoBreakSpace.size() - 1;
    } else if (!in_quotes && (text[i] == ' ' || text[i] == '\t')) {
      in_word = false;
    } else if (!in_word && text[i] == '#') {
      line.comment = Trim(text.substr(i + 1));
      break;
    } else {
      if (!std::exchange(in_word, true)) line.words.emplace_back();
      if (text[i] == '"') {
        in_quotes = !in_quotes;
      } else {
        line.words.back() += text[i];
      }
    }
  }
  Require(!in_quotes, "a quotation mark is not closed");
  return line;
}

std::optional<FindingKind> ParseKind(const std::string& word) {
  if (word == "*") return std::nullopt;
  std::vector<std::string_view> names;
  for (const FindingKind kind : AllFindingKinds()) {
    if (Name(kind) == word) return kind;
    names.push_back(Name(kind));
  }
  throw Error(ErrorKind::kInvalid, Format("{} is no kind of finding", Quoted(word)),
              Format("start the entry with * or with one of {}", Join(names)));
}

Suppression ParseEntry(const Line& line, const std::string& place) {
  Suppression entry{place, line.comment, ParseKind(line.words[0])};
  Require(entry.kind || line.words.size() > 1, "this entry would suppress everything");
  for (const std::string& word : std::span(line.words).subspan(1)) {
    const size_t equals = word.find('=');
    const auto field = std::ranges::find(kFields, std::string_view(word).substr(0, equals), &Field::name);
    Require(field != kFields.end() && equals != std::string::npos,
            "{} does not start with node=, op=, module= or source=", Quoted(word));
    std::string& pattern = entry.*field->pattern;
    Require(pattern.empty(), "{}= is given twice", field->name);
    pattern = word.substr(equals + 1);
    Require(!pattern.empty(), "{}= has no pattern", field->name);
  }
  return entry;
}

void RequireVersion(const Line& line) {
  if (line.words.size() != 2 || line.words[0] != "version") {
    throw Error(ErrorKind::kInvalid, "the version must come first",
                "start the file with the line: version 1");
  }
  if (line.words[1] != "1") {
    throw Error(ErrorKind::kUnsupported, Format("version {} is unknown", Quoted(line.words[1])),
                "this tensorsan reads version 1");
  }
}

std::string ReadText(const std::string& path) {
  try {
    std::string text = DecodeText(MappedFile::Open(path)->bytes());
    Require(text.find('\0') == std::string::npos, "it is not a text file");
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    return text;
  } catch (const Error& error) {
    throw error.Within(Format("the suppression file {}", Printable(path)),
                       "give --suppress a UTF-8 text file");
  }
}

// Only * and ? are special, since names hold brackets.
bool Matches(const std::string& pattern, const std::string& text) {
  std::string escaped;
  for (const char letter : pattern) {
    if (letter == '[' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return pattern.empty() || fnmatch(escaped.c_str(), text.c_str(), 0) == 0;
}

// The folders before a file's name differ between machines, and its lines move, so both may be left out.
bool MatchesSource(const std::string& pattern, const std::string& source) {
  return std::ranges::any_of(std::array{source, ParseSourceLine(source).path}, [&](const std::string& text) {
    return Matches(pattern, text) || Matches("*/" + pattern, text);
  });
}

bool Matches(const Suppression& entry, const Finding& finding) {
  const Origin& origin = finding.origin;
  return entry.kind.value_or(finding.kind) == finding.kind && Matches(entry.node, origin.name) &&
         Matches(entry.op, origin.op) && Matches(entry.module, origin.scope) &&
         MatchesSource(entry.source, origin.source);
}

}  // namespace

std::vector<Suppression> ReadSuppressions(const std::string& path) {
  const std::string text = ReadText(path);
  std::vector<Suppression> entries;
  bool has_version = false;
  int64_t number = 0;
  for (const std::string_view piece : SplitAt(text, '\n')) {
    const std::string place = Format("{}:{}", path, ++number);
    try {
      const Line line = SplitLine(Trim(piece));
      if (line.words.empty()) continue;
      if (std::exchange(has_version, true)) {
        entries.push_back(ParseEntry(line, place));
      } else {
        RequireVersion(line);
      }
    } catch (const Error& error) {
      throw error.Within(Printable(place), kEntryHelp);
    }
  }
  return entries;
}

std::vector<Suppression> Suppress(const std::vector<Suppression>& entries, CheckReport& report) {
  std::vector<Suppression> unused;
  for (const Suppression& entry : entries) {
    const auto matches = [&](const Finding& finding) { return Matches(entry, finding); };
    if (std::ranges::none_of(report.findings, matches)) unused.push_back(entry);
  }
  for (Finding& finding : std::exchange(report.findings, {})) {
    const auto entry =
        std::ranges::find_if(entries, [&](const Suppression& one) { return Matches(one, finding); });
    if (entry == entries.end()) {
      report.findings.push_back(std::move(finding));
    } else {
      report.suppressed.push_back({std::move(finding), entry->place, entry->reason});
    }
  }
  return unused;
}

}  // namespace tensorsan
