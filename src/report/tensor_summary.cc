#include "report/tensor_summary.h"

#include <array>
#include <cmath>
#include <tuple>

#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

constexpr int64_t kMostListedValues = 8;

struct Statistics {
  int64_t nans = 0;
  int64_t infinities = 0;
  int64_t finite = 0;

  // These are of the finite elements.
  double lowest = INFINITY;
  double highest = -INFINITY;
  int64_t lowest_position = 0;
  int64_t highest_position = 0;
  double mean = 0;
};

Statistics Measure(const Tensor& tensor) {
  Statistics seen;
  const double weight = 1 / static_cast<double>(tensor.size());  // A plain sum could overflow.
  std::array<double, 1024> block{};
  for (int64_t start = 0; start < tensor.size(); start += std::ssize(block)) {
    const int64_t length = std::min(std::ssize(block), tensor.size() - start);
    ConvertElements(tensor.element(), tensor.data() + start * ByteWidth(tensor.element()), ElementType::kF64,
                    block.data(), length);
    for (int64_t i = 0; i < length; ++i) {
      const double value = block[i];
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? seen.nans : seen.infinities);
        continue;
      }
      ++seen.finite;
      seen.mean += value * weight;
      if (value < seen.lowest) std::tie(seen.lowest, seen.lowest_position) = std::pair(value, start + i);
      if (value > seen.highest) std::tie(seen.highest, seen.highest_position) = std::pair(value, start + i);
    }
  }
  if (seen.finite > 0) seen.mean /= weight * static_cast<double>(seen.finite);
  return seen;
}

std::string Brief(const Tensor& tensor, int64_t position) {
  const bool rounds = IsFloat(tensor.element()) && std::isfinite(tensor.FloatAt(position));
  return rounds ? Format("{:.5g}", tensor.FloatAt(position)) : tensor.TextAt(position);
}

}  // namespace

TensorSummary Summarize(const Tensor& tensor) {
  if (tensor.size() == 0) return {"empty"};
  std::vector<std::string> parts;
  if (HoldsStrings(tensor)) {
    for (int64_t i = 0; i < std::min(tensor.size(), kMostListedValues); ++i)
      parts.push_back(tensor.TextAt(i));
    return {Join(parts) + (tensor.size() > kMostListedValues ? ", ..." : ""), true};
  }
  const Statistics seen = Measure(tensor);
  if (tensor.size() <= kMostListedValues) {
    for (int64_t i = 0; i < tensor.size(); ++i) parts.push_back(Brief(tensor, i));
  } else if (tensor.element() == ElementType::kBool) {
    const int64_t trues = std::llround(seen.mean * static_cast<double>(tensor.size()));
    parts = {Format("{} true", trues), Format("{} false", tensor.size() - trues)};
  } else {
    if (seen.finite > 0) {
      parts = {"min " + Brief(tensor, seen.lowest_position), "max " + Brief(tensor, seen.highest_position),
               Format("mean {:.5g}", seen.mean)};
    }
    if (seen.nans > 0) parts.push_back(Format("{} NaN", seen.nans));
    if (seen.infinities > 0) parts.push_back(Format("{} infinite", seen.infinities));
  }
  return {Join(parts), seen.finite == tensor.size()};
}

}  // namespace tensorsan
