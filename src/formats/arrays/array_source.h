#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/arrays/json.h"
#include "formats/arrays/npz.h"
#include "ir/type.h"
#include "tensor/tensor.h"

namespace tensorsan {

// A file of input arrays, in any format. Errors give the cause; the caller adds the file's name and role.
class ArraySource {
 public:
  explicit ArraySource(const std::string& path);

  // Empty if the file holds one array without a name.
  const std::vector<std::string>& names() const { return npz_ ? npz_->names() : names_; }

  // A table has no rank of its own, and takes that of `declared` where it can.
  Tensor Read(size_t position, const TensorType& declared) const;

 private:
  void ParseJson(std::string_view text);

  std::optional<NpzArchive> npz_;
  std::vector<std::string> names_;
  std::vector<JsonArray> json_;
  Tensor tensor_;  // Of any other format.
  bool is_table_ = false;
};

}  // namespace tensorsan
