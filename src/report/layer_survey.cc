#include "report/layer_survey.h"

#include <algorithm>
#include <array>
#include <bit>

#include "tensor/convert.h"

namespace tensorsan {
namespace {

int BiasedExponent(double magnitude) { return static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52); }

void Count(std::span<const double> values, Layer& layer) {
  constexpr int kBias = 1023;
  std::array<uint16_t, 2048> counts{};
  for (const double value : values) {
    const double magnitude = std::abs(value);
    if (!std::isfinite(magnitude)) {
      ++(std::isnan(magnitude) ? layer.nans : layer.infinities);
    } else if (magnitude == 0) {
      ++layer.zeros;
    } else {
      layer.least = std::min(layer.least, magnitude);
      layer.peak = std::max(layer.peak, magnitude);
      ++counts[BiasedExponent(magnitude)];
    }
  }
  for (int exponent = BiasedExponent(layer.least); exponent <= BiasedExponent(layer.peak); ++exponent) {
    if (counts[exponent] > 0) layer.bins[exponent - kBias] += counts[exponent];
  }
}

}  // namespace

void LayerSurvey::Add(const OriginPtr& origin, const Tensor& tensor) {
  if (!tensor || !IsFloat(tensor.element())) return;
  const auto [place, is_new] = places_.try_emplace(origin.get(), layers_.size());
  if (is_new) layers_.push_back({origin});
  Layer& layer = layers_[place->second];
  layer.type = Describe(tensor);
  std::array<double, 4096> block;
  for (int64_t start = 0; start < tensor.size(); start += std::ssize(block)) {
    const int64_t length = std::min(std::ssize(block), tensor.size() - start);
    ConvertElements(tensor.element(), tensor.data() + start * ByteWidth(tensor.element()), ElementType::kF64,
                    block.data(), length);
    Count(std::span(block).first(length), layer);
  }
}

}  // namespace tensorsan
