#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

struct SourceLine {
  std::string path;
  int64_t line = 0;  // From 1, or 0 if none is recorded.
};

// Takes an Origin::source apart.
SourceLine ParseSourceLine(std::string_view source);

// The real path of a recorded file, which may be relative to the working folder or to the model. Empty unless
// it is a regular Python file: a model may name any path, and a report is passed on to others.
std::string LocateSource(const std::string& recorded, const std::string& model_path);

struct Excerpt {
  int64_t first_line = 0;
  std::vector<std::string> lines;  // Raw text. Empty if the file is missing, is not text or lacks the line.
};

// The recorded line and a few round it.
Excerpt ReadExcerpt(const SourceLine& source, const std::string& model_path);

}  // namespace tensorsan
