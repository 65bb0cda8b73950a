#pragma once

#include <string>
#include <vector>

#include "report/check_report.h"

namespace tensorsan {

// The findings JSON of docs/cli.md. It is plain ASCII, in which a byte of broken UTF-8 has become U+FFFD.
std::string ReportAsJson(const CheckReport& report);
std::string FindingsAsJson(const std::vector<Finding>& findings);

}  // namespace tensorsan
