#include "base/error.h"
#include "cli/commands.h"

namespace tensorsan {

ExitStatus DiffCommand(const Arguments&, Console&) { throw Error(ErrorKind::kUnsupported, "diff is not built yet"); }

}  // namespace tensorsan
