#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "sanitize/finding.h"

namespace tensorsan::serve {

// What the server tells whoever runs it. Any thread may call these. No event recurs with each request.
class Log {
 public:
  virtual ~Log() = default;
  virtual void Note(std::string_view text) = 0;
  virtual void Failure(const Error& error) = 0;
  virtual void FirstSighting(std::string_view model, const Finding& finding) = 0;
};

}  // namespace tensorsan::serve
