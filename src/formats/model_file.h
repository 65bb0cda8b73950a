#pragma once

#include <string>

#include "ir/model.h"

namespace tensorsan {

// A mapped file costs no memory, but must not be overwritten in place while the model lives. External data is
// always mapped.
enum class FileAccess { kMap, kCopy };

// Recognises the format from the content. Errors name the file, the cause and the remedy.
Model ReadModelFile(const std::string& path, FileAccess access = FileAccess::kMap);

// Likewise for a file's content. Messages call it "<memory>". Its external data, if it has any, must lie in
// `data_folder`; with no folder, it is refused.
Model ReadModelBytes(std::string bytes, const std::string& data_folder = {});

}  // namespace tensorsan
