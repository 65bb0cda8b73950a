#pragma once

#include <string>

#include "ir/model.h"

namespace tensorsan {

// A mapped file costs no memory, but must not be overwritten in place while the model lives. External data is
// always mapped.
enum class FileAccess { kMap, kCopy };

struct ReadOptions {
  FileAccess access = FileAccess::kMap;
  std::string signature;  // Of a file with several entry points. Empty means the usual one.
};

// Recognises the format from the content. Errors name the file, the cause and the remedy.
Model ReadModelFile(const std::string& path, const ReadOptions& options = {});

// Likewise for a file's content. Messages call it "<memory>". Its external data, if it has any, must lie in
// `data_folder`; with no folder, it is refused.
Model ReadModelBytes(std::string bytes, const std::string& data_folder = {},
                     const std::string& signature = {});

}  // namespace tensorsan
