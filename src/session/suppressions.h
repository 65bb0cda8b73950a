#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/check_report.h"

namespace tensorsan {

// A line of a suppression file: see docs/reports.md. An empty pattern matches anything.
struct Suppression {
  std::string place;  // "known.supp:3".
  std::string reason;
  std::optional<FindingKind> kind;
  std::string node;
  std::string op;
  std::string module;
  std::string source;
};

// Errors name the file, the line, the cause and the remedy.
std::vector<Suppression> ReadSuppressions(const std::string& path);

// Moves the findings that match to `report.suppressed`, and returns the entries that matched none.
std::vector<Suppression> Suppress(const std::vector<Suppression>& entries, CheckReport& report);

}  // namespace tensorsan
