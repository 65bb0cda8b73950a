#include "report/layer_survey.h"

#include <algorithm>
#include <bit>

#include "tensor/convert.h"

namespace tensorsan {
namespace {

void Count(double value, Layer& layer) {
  constexpr int kMantissaBits = 52;
  constexpr int kExponentBias = 1023;
  const double magnitude = std::abs(value);
  if (!std::isfinite(magnitude)) {
    ++(std::isnan(magnitude) ? layer.nans : layer.infinities);
  } else if (magnitude == 0) {
    ++layer.zeros;
  } else {
    layer.least = std::min(layer.least, magnitude);
    layer.peak = std::max(layer.peak, magnitude);
    const int exponent =
        static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> kMantissaBits) - kExponentBias;
    ++layer.bins[std::clamp(exponent - Layer::kLowestExponent, 0, Layer::kBins - 1)];
  }
}

}  // namespace

void LayerSurvey::Add(const OriginPtr& origin, const Tensor& tensor) {
  if (!tensor || !IsFloat(tensor.element())) return;
  const auto [place, is_new] = places_.try_emplace(origin.get(), layers_.size());
  if (is_new) layers_.push_back({origin});
  Layer& layer = layers_[place->second];
  layer.type = Describe(tensor);
  std::array<double, 1024> block;
  for (int64_t start = 0; start < tensor.size(); start += std::ssize(block)) {
    const int64_t length = std::min(std::ssize(block), tensor.size() - start);
    ConvertElements(tensor.element(), tensor.data() + start * ByteWidth(tensor.element()), ElementType::kF64,
                    block.data(), length);
    for (int64_t i = 0; i < length; ++i) Count(block[i], layer);
  }
}

}  // namespace tensorsan
