#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sanitize/outcome.h"
#include "sanitize/prove/prove.h"

namespace tensorsan {

// A finding that the user has chosen to live with.
struct SuppressedFinding {
  Finding finding;
  std::string entry;   // "known.supp:3".
  std::string reason;  // The entry's comment. May be empty.
};

// What a search took an input's elements to be.
struct SearchedRange {
  std::string input;
  double low = 0;
  double high = 0;
};

// What a command found, over all its runs. Every report is a view of it.
struct CheckReport {
  std::vector<Finding> findings;
  std::vector<SuppressedFinding> suppressed;
  std::vector<Headroom> headroom;
  std::vector<SearchedRange> ranges;
  std::optional<Proof> proof;
  int64_t runs = 1;
  std::optional<LossScales> loss_scales;  // Those that suit every run.
};

}  // namespace tensorsan
