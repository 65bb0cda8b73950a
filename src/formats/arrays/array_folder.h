#pragma once

#include <string>
#include <vector>

#include "formats/arrays/array_file.h"

namespace tensorsan {

// The arrays in all the .npy, .npz and .pb files under a folder, or in one such file. An array that has no
// name of its own goes by its file's path in the folder, without the extension.
std::vector<NamedTensor> ReadArrayFolder(const std::string& path);

}  // namespace tensorsan
