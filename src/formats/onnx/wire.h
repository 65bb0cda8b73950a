#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace tensorsan::onnx {

// One field of a protobuf message. The accessors throw if the file gives it another wire type.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader);

  uint32_t number() const { return number_; }

  int64_t Integer() const;
  float Float() const;
  std::string_view Bytes() const;  // A string, or a message.

  // Repeated numbers may come packed or one to a field.
  void AppendIntegers(std::vector<int64_t>& integers) const;
  std::string_view FixedWidthBytes(size_t width) const;

 private:
  void RequireType(protozero::pbf_wire_type type) const;

  uint32_t number_;
  protozero::pbf_wire_type type_;
  int64_t integer_ = 0;
  std::string_view bytes_;
};

// Throws a kInvalid error if the message is damaged.
void ForEachField(std::string_view message, FunctionRef<void(const Field&)> visit);

}  // namespace tensorsan::onnx
