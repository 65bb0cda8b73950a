#pragma once

#include <string>

#include "ir/model.h"

namespace tensorsan {

// Recognises the format from the content. Errors name the file, the cause and the remedy.
Model ReadModelFile(const std::string& path);

// Likewise for a file's content. Messages call it "<memory>". Its external data, if it has any, must lie in
// `data_folder`; with no folder, it is refused.
Model ReadModelBytes(std::string bytes, const std::string& data_folder = {});

}  // namespace tensorsan
