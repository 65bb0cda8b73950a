#include "precision/calibration.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

namespace tensorsan {
namespace {

constexpr int64_t kBins = 4096;
constexpr double kTailShare = 1e-5;  // At each end: the 99.999th percentile.
constexpr double kSteps = 255;

// The product of two scales must be a normal float.
constexpr double kSmallestScale = 1e-18;

// What lies at or below this is a mask. Old exports add -10000, which could be data, and is taken for a mask
// only where all else is far smaller.
float MaskLimit(std::span<const float> values) {
  constexpr float kHugeMask = -1e8;
  constexpr float kOldMask = -9000;
  constexpr float kLargestMasked = 1000;
  bool has_old_mask = false;
  bool has_large_data = false;
  for (const float x : values) {
    has_old_mask |= x <= kOldMask;
    has_large_data |= x > kOldMask && std::abs(x) > kLargestMasked;
  }
  return has_old_mask && !has_large_data ? kOldMask : kHugeMask;
}

// Calls visit(channel, element).
template <typename Visit>
void ForEachDatum(const Tensor& tensor, int64_t axis, Visit visit) {
  const std::span<const float> values = tensor.values<float>();
  const float limit = MaskLimit(values);
  const auto [outer, channels, inner] = SplitAround(tensor.shape(), axis);
  const float* next = values.data();
  for (int64_t row = 0; row < outer; ++row) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (const float* end = next + inner; next != end; ++next) {
        if (*next > limit && *next <= FLT_MAX) visit(channel, *next);
      }
    }
  }
}

float FactorOf(std::span<const float> factors, int64_t channel) {
  return factors.empty() ? 1 : factors[channel];
}

}  // namespace

ByteScale ByteScale::Spanning(ValueRange range) {
  const double width = double{range.high} - range.low;
  const double scale = width > 0 ? std::max(width / kSteps, kSmallestScale) : 1 / kSteps;
  return {static_cast<float>(scale), static_cast<uint8_t>(std::min(std::round(-range.low / scale), kSteps))};
}

void ChannelStatistics::Add(const Tensor& tensor, int64_t axis) {
  if (tensor.size() == 0) return;
  const int64_t channels = SplitAround(tensor.shape(), axis).extent;
  Expect(ranges_.empty() || channels == this->channels(), "a calibrated tensor changes its channels");
  ranges_.resize(channels);
  sums_.resize(channels);
  squares_.resize(channels);
  count_ += static_cast<double>(tensor.size()) / channels;
  ForEachDatum(tensor, axis, [&](int64_t channel, float x) {
    ranges_[channel] = {std::min(ranges_[channel].low, x), std::max(ranges_[channel].high, x)};
    sums_[channel] += x;
    squares_[channel] += double{x} * x;
  });
}

float ChannelStatistics::Peak(int64_t channel) const {
  return std::max(-ranges_[channel].low, ranges_[channel].high);
}

ValueRange ChannelStatistics::Range(std::span<const float> factors) const {
  ValueRange range;
  for (int64_t channel = 0; channel < channels(); ++channel) {
    range.low = std::min(range.low, ranges_[channel].low * FactorOf(factors, channel));
    range.high = std::max(range.high, ranges_[channel].high * FactorOf(factors, channel));
  }
  return range;
}

double ChannelStatistics::RootMeanSquare(std::span<const float> factors) const {
  double sum = 0;
  for (int64_t channel = 0; channel < channels(); ++channel)
    sum += MeanSquare(channel) * std::pow(FactorOf(factors, channel), 2);
  return sum > 0 ? std::sqrt(sum / channels()) : 0;
}

Histogram::Histogram(ValueRange range) : range_(range), counts_(kBins) {}

double Histogram::bin_width() const { return (double{range_.high} - range_.low) / kBins; }

void Histogram::Add(const Tensor& tensor, int64_t axis, std::span<const float> factors) {
  if (tensor.size() == 0 || bin_width() == 0) return;
  const double density = 1 / bin_width();
  ForEachDatum(tensor, axis, [&](int64_t channel, float x) {
    const double place = (double{x} * FactorOf(factors, channel) - range_.low) * density;
    counts_[static_cast<int64_t>(std::clamp<double>(place, 0, kBins - 1))] += x != 0 ? 1 : 0;
  });
}

ValueRange Histogram::Choose(Calibration method) const {
  if (method == Calibration::kMinMax || bin_width() == 0) return range_;
  return method == Calibration::kPercentile ? WithoutTails() : WithLeastError();
}

ValueRange Histogram::WithoutTails() const {
  const double tail = kTailShare * std::accumulate(counts_.begin(), counts_.end(), 0.0);
  const auto bins_in_tail = [&](const auto& first, const auto& last) {
    int64_t seen = 0;
    return std::find_if(first, last, [&](int64_t count) { return (seen += count) > tail; }) - first;
  };
  const double low = range_.low + bin_width() * bins_in_tail(counts_.begin(), counts_.end());
  const double high = range_.high - bin_width() * bins_in_tail(counts_.rbegin(), counts_.rend());
  return {static_cast<float>(std::min(low, 0.0)), static_cast<float>(std::max(high, 0.0))};
}

double Histogram::SquaredError(ValueRange clipped) const {
  const double step = (double{clipped.high} - clipped.low) / kSteps;
  double sum = 0;
  for (int64_t bin = 0; bin < kBins; ++bin) {
    const double x = range_.low + (bin + 0.5) * bin_width();
    const double excess = std::max({x - clipped.high, clipped.low - x, 0.0});
    sum += counts_[bin] * (excess * excess + std::min(step * step / 12, x * x));
  }
  return sum;
}

// Moves one end and then the other, since each hardly changes the other's best place.
ValueRange Histogram::WithLeastError() const {
  constexpr int kTries = 48;
  constexpr float kShrink = 0.95F;
  ValueRange best = range_;
  double least = SquaredError(best);
  for (const auto end : {&ValueRange::high, &ValueRange::low}) {
    ValueRange tried = best;
    for (int i = 0; i < kTries && tried.*end != 0; ++i) {
      tried.*end *= kShrink;
      if (const double error = SquaredError(tried); error < least) {
        least = error;
        best = tried;
      }
    }
  }
  return best;
}

}  // namespace tensorsan
