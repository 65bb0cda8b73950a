#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "report/palette.h"
#include "sanitize/finding.h"

namespace tensorsan {

// A line of a finding, between its message and its help. The value is raw text.
struct Detail {
  std::string_view label;
  std::string value;
};

std::vector<Detail> DetailsOf(const Finding& finding);

// Each finding, and an empty line after it.
std::string ParagraphsAsText(const std::vector<Finding>& findings, const Palette& palette = {});

// "1 error, 0 notes, 2 suppressed".
std::string TallyAsText(const std::vector<Finding>& findings, size_t suppressed, const Palette& palette = {});

// The paragraphs, and then the tally.
std::string FindingsAsText(const std::vector<Finding>& findings, const Palette& palette = {});

// "error: message", and a line of help if there is any.
std::string ErrorAsText(const Error& error, const Palette& palette = {});

}  // namespace tensorsan
