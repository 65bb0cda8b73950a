#pragma once

#include <string>
#include <unordered_map>

#include "base/format.h"

namespace tensorsan {

class UniqueNames {
 public:
  // `wanted` if it is still free, and else the first free one of wanted_2, wanted_3 and so on.
  std::string Claim(const std::string& wanted) {
    std::string name = wanted;
    while (!last_suffixes_.emplace(name, 1).second) name = Format("{}_{}", wanted, ++last_suffixes_[wanted]);
    return name;
  }

 private:
  std::unordered_map<std::string, int> last_suffixes_;
};

}  // namespace tensorsan
