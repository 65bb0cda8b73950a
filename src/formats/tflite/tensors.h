#pragma once

#include <memory>
#include <string>

#include "base/file.h"
#include "formats/tflite/table.h"
#include "tensor/tensor.h"

namespace tensorsan::tflite {

struct File {
  explicit File(std::shared_ptr<const MappedFile> file) : mapped(std::move(file)), buffer(mapped->bytes()) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  std::shared_ptr<const MappedFile> mapped;
  FlatBuffer buffer;
  Table model = Table::Root(buffer);
};

// A real number is scale * (code - zero point).
struct Coding {
  Tensor
      scale;  // Absent for a tensor that is not quantised. A list has a number for each position of `axis`.
  Tensor zero_point;
  int64_t axis = 0;

  explicit operator bool() const { return static_cast<bool>(scale); }
  bool IsSameScalar(const Coding& other) const;
};

struct TensorInfo {
  std::string name;
  ElementType element = ElementType::kUnknown;  // Also for a resource, and for complex numbers.
  Shape shape;
  Shape free_shape;  // With -1 for the sizes that may change.
  Coding coding;
  bool is_variable = false;
};

ElementType ElementTypeOf(int64_t tensor_type);

TensorInfo ReadTensorInfo(const Table& tensor, int64_t number);

// Absent if a run computes the tensor. 4-bit codes are widened, and sparse weights filled in.
Tensor ReadConstant(const File& file, const Table& tensor, const TensorInfo& info);

}  // namespace tensorsan::tflite
