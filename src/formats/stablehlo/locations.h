#pragma once

#include <string>
#include <unordered_map>

#include "formats/stablehlo/scanner.h"
#include "formats/stablehlo/syntax.h"

namespace tensorsan::stablehlo {

// Reads what stands inside `loc(...)`.
class LocationReader {
 public:
  // An alias may name those that are defined before it.
  void Define(std::string_view alias, Scanner inside) { aliases_[alias] = Read(inside); }
  Location Read(Scanner& scanner, int depth = 0) const;

 private:
  Location ReadAfterString(Scanner& scanner, int depth) const;

  std::unordered_map<std::string_view, Location> aliases_;
};

// "model.py:42", or empty.
std::string SourceOf(const Location& location);

// "jit(f)/encoder/norm/add" is in "encoder.norm", which is added to the scope of the call.
std::string ScopeOf(const Location& location, const std::string& outer);

}  // namespace tensorsan::stablehlo
