#include "session/repro.h"

#include "base/error.h"

namespace tensorsan {

Repro WriteRepro(const Session&, const std::vector<Tensor>&, const CheckOptions&, const Finding&,
                 const std::string&) {
  throw Error(ErrorKind::kUnsupported, "--repro is not built yet");
}

}  // namespace tensorsan
