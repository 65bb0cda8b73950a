#pragma once

namespace tensorsan {

// The whole program. Returns its exit status, and throws nothing.
int RunCommandLine(int argc, char** argv);

}  // namespace tensorsan
