#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "tensor/tensor.h"

struct zip;

namespace tensorsan {

// A zip archive of .npy files. An array is unpacked only when it is read.
class NpzArchive {
 public:
  explicit NpzArchive(std::shared_ptr<const MappedFile> file);

  const std::vector<std::string>& names() const { return names_; }
  Tensor Read(size_t position) const;

 private:
  std::shared_ptr<const MappedFile> file_;
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
  std::vector<uint64_t> members_;
};

}  // namespace tensorsan
