#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "ir/model.h"

namespace tensorsan {

// Neither format has a magic number, so these look at the first fields.
bool IsSavedModel(std::string_view bytes);
bool IsGraphDef(std::string_view bytes);

// `file` is saved_model.pb. The checkpoint and the debug info lie in `folder`, which may be empty.
Model ReadSavedModel(const std::shared_ptr<const MappedFile>& file, const std::string& folder,
                     const std::string& signature);

// `outputs` names tensors, with commas between, and as ^NODE what else must run. If it is empty, they are
// those that nothing reads.
Model ReadGraphDef(const std::shared_ptr<const MappedFile>& file, const std::string& outputs);

}  // namespace tensorsan
