#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "tensor/tensor.h"

// NumPy's .npy format, versions 1 to 3.
namespace tensorsan {

inline constexpr size_t kMaxNpyHeaderBytes = size_t{1} << 17;

struct NpyHeader {
  ElementType element = ElementType::kUnknown;
  Shape shape;
  bool holds_text = false;  // The last axis is then that of the characters: see npy_text.h.
  bool big_endian = false;
  bool fortran_order = false;
  size_t data_offset = 0;
  size_t data_bytes = 0;
};

// `start` is the first kMaxNpyHeaderBytes of a file, or more, or all. Throws unless the elements fill the
// file.
NpyHeader ParseNpyHeader(std::string_view start, uint64_t file_size);

// Turns elements as the file stores them into ours: little-endian and row-major.
Tensor ArrangeNpyElements(const NpyHeader& header, Tensor stored);

Tensor ReadNpy(const std::shared_ptr<const MappedFile>& file);

// A type that NumPy lacks is written as float32, int8 or uint8. Strings lose any zero bytes at their ends.
void WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace tensorsan
