#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "base/format.h"

namespace tensorsan {

enum class ErrorKind {
  kInvalid,      // A damaged file, bad usage, or operands that an operator cannot take.
  kUnsupported,  // Valid, but not implemented.
  kShape,        // Sizes that do not fit together. In a run, this is a finding of kind `shape`.
  kLimit,        // Past a stated limit, such as memory.
  kFault,        // A run met an index out of bounds or an integer division by zero.
  kInternal,     // A bug of ours.
  kCancelled,    // The caller asked a run to stop.
};

// The one exception type. The message gives the cause; the help gives the remedy.
class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string message, std::string help = {})
      : kind_(kind), message_(std::move(message)), help_(std::move(help)) {}

  ErrorKind kind() const { return kind_; }
  const std::string& message() const { return message_; }
  const std::string& help() const { return help_; }
  const char* what() const noexcept override { return message_.c_str(); }

  // The same error, as "context: message". `help` serves only if it has none yet.
  Error Within(std::string_view context, std::string_view help = {}) const;

 private:
  ErrorKind kind_;
  std::string message_;
  std::string help_;
};

[[noreturn]] void ThrowFormatted(ErrorKind kind, fmt::string_view pattern, fmt::format_args args);

template <typename... Args>
[[noreturn]] void Fail(ErrorKind kind, fmt::format_string<Args...> pattern, Args&&... args) {
  ThrowFormatted(kind, pattern, fmt::make_format_args(args...));
}

// The arguments are evaluated even when the condition holds: on a hot path, use `if` and Fail.
template <typename... Args>
void Require(bool holds, fmt::format_string<Args...> pattern, Args&&... args) {
  if (!holds) [[unlikely]] {
    ThrowFormatted(ErrorKind::kInvalid, pattern, fmt::make_format_args(args...));
  }
}

// For what only a bug of ours can break.
inline void Expect(bool holds, const char* what) {
  if (!holds) [[unlikely]] {
    Fail(ErrorKind::kInternal, "internal error: {}", what);
  }
}

}  // namespace tensorsan
