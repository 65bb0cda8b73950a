#include "base/error.h"

namespace tensorsan {

Error Error::Within(std::string_view context, std::string_view help) const {
  return {kind_, Format("{}: {}", context, message_), help_.empty() ? std::string(help) : help_};
}

void ThrowFormatted(ErrorKind kind, fmt::string_view pattern, fmt::format_args args) {
  throw Error(kind, fmt::vformat(pattern, args));
}

}  // namespace tensorsan
