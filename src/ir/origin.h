#pragma once

#include <memory>
#include <string>
#include <vector>

namespace tensorsan {

// Something in the user's file, under the names that the user knows.
struct Origin {
  enum class Kind { kNode, kWeight, kInput };

  Kind kind = Kind::kNode;
  std::string name;    // An unnamed node goes by its first output.
  std::string op;      // As the file spells it. Empty for a weight or an input.
  std::string source;  // "model.py:42": the innermost frame outside the framework's own layers. May be empty.
  std::string scope;   // The module's path, such as "encoder.layers.1.norm". May be empty.
};

using OriginPtr = std::shared_ptr<const Origin>;

// What a node stands for. A node of an imported graph has exactly one origin.
using Provenance = std::vector<OriginPtr>;

}  // namespace tensorsan
