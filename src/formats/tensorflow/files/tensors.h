#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "base/file.h"
#include "tensor/tensor.h"

namespace tensorsan::tf {

// Unknown for a resource, a variant, and what else the IR lacks.
ElementType ElementTypeOf(int64_t data_type);

// A TensorShapeProto. Nothing if the rank is unknown.
std::optional<Shape> ParseShape(std::string_view message);

struct StoredTensor {
  Tensor value;                // Absent if its type is not supported.
  std::optional<Shape> fills;  // The shape that one repeated value stands for.
};

// A TensorProto that lies within `file`.
StoredTensor ParseTensor(std::string_view message, const std::shared_ptr<const MappedFile>& file);

// Points into the file, once the size is checked.
Tensor MapTensor(ElementType element, const Shape& shape, const std::shared_ptr<const MappedFile>& file,
                 std::string_view bytes);

// The fields of that number, which hold text or messages. Of one that is not repeated, the last counts.
std::vector<std::string_view> FieldsNumbered(std::string_view message, uint32_t number);
std::string_view FieldNumbered(std::string_view message, uint32_t number);

// The key and the value of one entry of a protobuf map, if both are text or messages.
std::pair<std::string_view, std::string_view> ParseEntry(std::string_view message);

}  // namespace tensorsan::tf
