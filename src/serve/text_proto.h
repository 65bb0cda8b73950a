#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tensorsan::serve {

// A field of a message in protobuf's text format, read without a schema. A list becomes repeated fields.
struct TextField {
  std::string name;
  int line = 0;
  bool is_message = false;
  std::string value;  // Of a scalar: a word, a number, or a string without its quotes.
  std::vector<TextField> fields;
};

// The whole text is one message. Errors give the line.
TextField ParseTextProto(std::string_view text);

}  // namespace tensorsan::serve
