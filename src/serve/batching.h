#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "serve/interface.h"
#include "serve/model_config.h"

namespace tensorsan::serve {

// Which requests to one model may share a run, and how their tensors are joined and parted.
class Batching {
 public:
  using Tensors = std::vector<Tensor>;

  Batching(const Model& model, const Interface& interface, const ModelConfig& config);

  const std::string& obstacle() const { return obstacle_; }  // Why each request runs alone, or empty.
  const std::string& doubt() const { return doubt_; }  // Why only the configuration vouches for batches.
  int64_t most_rows() const { return most_rows_; }

  // Zero if the request must run alone.
  int64_t RowsOf(const Tensors& inputs) const;

  // Both have rows.
  bool Match(const Tensors& a, const Tensors& b) const;

  // It borrows the text of the requests' strings.
  Tensors Join(std::span<const Tensors* const> requests) const;

  // Each request's rows of the outputs. Nothing, if one of those has not a row for each.
  static std::optional<std::vector<Tensors>> Part(const Tensors& outputs, std::span<const int64_t> rows);

 private:
  std::string obstacle_;
  std::string doubt_;
  int64_t most_rows_;
  std::vector<bool> batched_;  // By input.
};

}  // namespace tensorsan::serve
