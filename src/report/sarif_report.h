#pragma once

#include <string>
#include <string_view>

#include "report/check_report.h"

namespace tensorsan {

// A SARIF 2.1.0 log. Its paths are relative to the working folder, which should be the repository's root.
std::string ReportAsSarif(const CheckReport& report, const std::string& model_path, std::string_view version);

}  // namespace tensorsan
