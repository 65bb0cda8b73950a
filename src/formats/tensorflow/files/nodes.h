#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/tensorflow/program.h"

namespace tensorsan::tf {

// A NodeDef. The step's edges and source are not filled in.
struct NodeDef {
  Step step;
  std::string_view name;
  std::vector<std::string_view> inputs;
  std::string_view original_name;  // If it was inlined from a function, its name there.
  std::string_view original_function;
};

NodeDef ParseNode(std::string_view message, const std::shared_ptr<const MappedFile>& file);

}  // namespace tensorsan::tf
