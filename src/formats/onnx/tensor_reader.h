#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "formats/onnx/external_data.h"
#include "tensor/tensor.h"

namespace tensorsan::onnx {

// Throws a kUnsupported error that names the type, if we lack it.
ElementType ElementTypeOf(int64_t data_type);

// Decodes the tensors of one file, mapping their elements where it can.
class TensorReader {
 public:
  TensorReader(std::shared_ptr<const MappedFile> file, const std::string& path)
      : file_(std::move(file)), external_(path) {}

  // `message` is a part of the file.
  Tensor Read(std::string_view message);
  Tensor ReadSparse(std::string_view message);

 private:
  std::shared_ptr<const MappedFile> file_;
  ExternalFiles external_;
  int64_t expanded_bytes_ = 0;
};

}  // namespace tensorsan::onnx
