#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"
#include "tensor/tensor.h"

namespace tensorsan::tf {

// A tensor bundle: PREFIX.index is a sorted table that tells where in PREFIX.data-* each tensor lies.
class Checkpoint {
 public:
  explicit Checkpoint(std::string prefix);

  // The elements stay in the mapped file.
  Tensor Read(std::string_view key);

 private:
  const std::shared_ptr<const MappedFile>& Shard(int64_t number);

  std::string prefix_;
  std::shared_ptr<const MappedFile> index_;
  std::map<std::string, std::string_view, std::less<>> entries_;
  int64_t shard_count_ = 0;
  std::map<int64_t, std::shared_ptr<const MappedFile>> shards_;
};

}  // namespace tensorsan::tf
