#pragma once

#include <string>

#include "ir/model.h"

namespace tensorsan {

// Recognises the format from the content. Errors name the file, the cause and the remedy.
Model ReadModelFile(const std::string& path);

}  // namespace tensorsan
