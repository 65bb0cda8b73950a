#include "serve/batching.h"

#include <algorithm>
#include <numeric>

#include "passes/rows.h"
#include "tensor/strings.h"

namespace tensorsan::serve {
namespace {

constexpr int64_t kUsualRows = 32;

}  // namespace

Batching::Batching(const Model& model, const Interface& interface, const ModelConfig& config)
    : most_rows_(config.max_batch_size.value_or(kUsualRows)) {
  if (interface.has_state) {
    obstacle_ = "it keeps state, which all clients share";
  } else if (most_rows_ < 2) {
    obstacle_ = Format("its max_batch_size is {}", most_rows_);
  } else if (Rows rows = FindRows(model); rows.independent()) {
    batched_ = std::move(rows.batched_inputs);
  } else if (config.dynamic_batching && config.max_batch_size) {
    batched_.resize(model.inputs.size());
    for (const TensorPort& port : interface.inputs) batched_[port.position] = port.has_open_rows();
    if (std::ranges::count(batched_, true) == 0) {
      obstacle_ = "no input has an open first size";
    } else {
      doubt_ = std::move(rows.obstacle);
    }
  } else {
    obstacle_ = std::move(rows.obstacle);
  }
}

int64_t Batching::RowsOf(const Tensors& inputs) const {
  if (!obstacle_.empty()) return 0;
  int64_t rows = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!batched_[i]) continue;
    const Tensor& input = inputs[i];
    if (!input || input.rank() == 0 || input.size() == 0 || (rows != 0 && input.shape()[0] != rows)) return 0;
    rows = input.shape()[0];
  }
  return rows;
}

bool Batching::Match(const Tensors& a, const Tensors& b) const {
  for (size_t i = 0; i < a.size(); ++i) {
    if (batched_[i]) {
      if (!std::ranges::equal(std::span(a[i].shape()).subspan(1), std::span(b[i].shape()).subspan(1)))
        return false;
    } else if ((a[i] || b[i]) && !Identical(a[i], b[i])) {
      return false;
    }
  }
  return true;
}

Batching::Tensors Batching::Join(std::span<const Tensors* const> requests) const {
  Tensors joined = *requests.front();
  for (size_t i = 0; i < joined.size(); ++i) {
    if (!batched_[i]) continue;
    Shape shape = joined[i].shape();
    for (const Tensors* request : requests.subspan(1)) shape[0] += (*request)[i].shape()[0];
    joined[i] = Tensor::Uninitialized(joined[i].element(), std::move(shape));
    int64_t filled = 0;
    for (const Tensors* request : requests) {
      CopyElements((*request)[i], 0, joined[i], filled, (*request)[i].size());
      filled += (*request)[i].size();
    }
  }
  return joined;
}

// The rows are copied, so that one slow client does not hold the whole batch in memory.
std::optional<std::vector<Batching::Tensors>> Batching::Part(const Tensors& outputs,
                                                             std::span<const int64_t> rows) {
  const int64_t total = std::accumulate(rows.begin(), rows.end(), int64_t{0});
  std::vector<Tensors> parts(rows.size());
  for (const Tensor& output : outputs) {
    if (output.rank() == 0 || output.shape()[0] != total) return std::nullopt;
    Shape shape = output.shape();
    int64_t taken = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      shape[0] = rows[i];
      Tensor part = Tensor::Uninitialized(output.element(), shape);
      CopyElements(output, taken, part, 0, part.size());
      taken += part.size();
      parts[i].push_back(OwningStrings(std::move(part)));
    }
  }
  return parts;
}

}  // namespace tensorsan::serve
