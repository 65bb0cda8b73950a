#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "ir/model.h"

namespace tensorsan {

bool IsTfLite(std::string_view bytes);

Model ReadTfLiteModel(const std::shared_ptr<const MappedFile>& file, const std::string& signature);

}  // namespace tensorsan
