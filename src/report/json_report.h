#pragma once

#include <string>
#include <vector>

#include "sanitize/finding.h"

namespace tensorsan {

// The findings JSON of docs/cli.md. It is plain ASCII, in which a byte of broken UTF-8 has become U+FFFD.
std::string FindingsAsJson(const std::vector<Finding>& findings);

}  // namespace tensorsan
