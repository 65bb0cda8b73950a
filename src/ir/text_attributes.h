#pragma once

#include <cstdint>
#include <string>

#include "ir/attributes.h"
#include "ir/text_scanner.h"

// Attributes and tensors in the text IR, in both directions.
namespace tensorsan {

// Reads the name of an element type, such as "f32".
ElementType ReadElementType(TextScanner& scanner);

void AppendTensor(const Tensor& tensor, bool elide_large, std::string& text);
void AppendAttributes(const Attributes& attributes, bool elide_large, std::string& text);

class AttributeReader {
 public:
  explicit AttributeReader(TextScanner& scanner);

  Tensor ReadTensor();
  Attributes ReadAttributes();  // None, unless a brace comes next.

 private:
  AttributeValue ReadValue();
  AttributeValue ReadList();
  Tensor ReadTensorOf(ElementType element);
  uint64_t ReadElement(ElementType element);
  float ReadFloat();

  TextScanner& scanner_;
  int64_t fill_budget_;  // In bytes: a short text must not ask for all of memory.
};

}  // namespace tensorsan
