#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ir/text_scanner.h"
#include "ir/type.h"

// Types in the text IR, in both directions.
namespace tensorsan {

// Numbers unknown sizes in the order in which it meets them.
class TypeWriter {
 public:
  std::string Spell(const TensorType& type);

  // An expression lists its unknowns by age, and TypeReader ages them by number, so those that share an
  // expression must be numbered by age. Returns whether any number changed, and the text must be written
  // again.
  bool NumberByAge();

 private:
  std::vector<int64_t> unknowns_;
  std::set<int64_t> sharing_;
};

class TypeReader {
 public:
  explicit TypeReader(TextScanner& scanner);

  TensorType Read();

 private:
  Dim ReadSum(int depth);
  Dim ReadTerm(int depth, bool negative);
  Dim ReadFactor(int depth);
  Dim ReadUnknown();
  Dim ReadCall(std::string_view function, size_t start, int depth);

  TextScanner& scanner_;
  std::map<std::pair<uint64_t, bool>, Dim> unknowns_;  // By number, and whether it may be negative.
};

}  // namespace tensorsan
