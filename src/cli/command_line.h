#pragma once

#include <string_view>

namespace tensorsan {

std::string_view Version();

// The whole program. Returns its exit status, and throws nothing.
int RunCommandLine(int argc, char** argv);

}  // namespace tensorsan
