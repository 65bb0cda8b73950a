#pragma once

#include <memory>
#include <string>

#include "base/file.h"
#include "ir/model.h"

namespace tensorsan {

// `path` is where the file came from: external data is looked up beside it.
Model ReadOnnxModel(const std::shared_ptr<const MappedFile>& file, const std::string& path);

}  // namespace tensorsan
