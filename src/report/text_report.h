#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "report/palette.h"
#include "sanitize/finding.h"

namespace tensorsan {

// Each finding as a paragraph, and then a count such as "1 error, 0 notes".
std::string FindingsAsText(const std::vector<Finding>& findings, const Palette& palette = {});

// "error: message", and a line of help if there is any.
std::string ErrorAsText(const Error& error, const Palette& palette = {});

}  // namespace tensorsan
