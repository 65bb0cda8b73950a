#include "report/source_file.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "ir/text_syntax.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLinesBefore = 3;
constexpr int64_t kLinesAfter = 2;
constexpr size_t kLongestLine = 240;
constexpr size_t kLargestFile = size_t{8} << 20;

Excerpt ExcerptOf(std::string_view text, int64_t line) {
  if (text.size() > kLargestFile || text.find('\0') != std::string_view::npos) return {};
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  Excerpt excerpt{std::max<int64_t>(line - kLinesBefore, 1)};
  int64_t number = 0;
  while (!text.empty() && number - kLinesAfter < line) {
    const size_t end = std::min(text.find('\n'), text.size());
    std::string_view content = text.substr(0, std::min(end, kLongestLine));
    if (content.ends_with('\r')) content.remove_suffix(1);
    if (++number >= excerpt.first_line) excerpt.lines.emplace_back(content);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return number >= line ? excerpt : Excerpt();
}

}  // namespace

SourceLine ParseSourceLine(std::string_view source) {
  const size_t colon = source.rfind(':');
  if (colon == std::string_view::npos) return {std::string(source)};
  const int64_t line = ParseNumber<int64_t>(source.substr(colon + 1)).value_or(0);
  return line > 0 ? SourceLine{std::string(source.substr(0, colon)), line} : SourceLine{std::string(source)};
}

std::string LocateSource(const std::string& recorded, const std::string& model_path) {
  for (const fs::path& candidate : {fs::path(recorded), fs::path(model_path).parent_path() / recorded}) {
    std::error_code error;
    const fs::path real = fs::canonical(candidate, error);
    if (!error && real.extension() == ".py" && fs::is_regular_file(real, error)) return real.string();
  }
  return {};
}

Excerpt ReadExcerpt(const SourceLine& source, const std::string& model_path) {
  const std::string path = source.line > 0 ? LocateSource(source.path, model_path) : "";
  try {
    return path.empty() ? Excerpt() : ExcerptOf(MappedFile::Open(path)->bytes(), source.line);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace tensorsan
