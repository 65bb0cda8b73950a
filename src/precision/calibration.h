#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensor/tensor.h"

// What samples show of one float32 tensor. Masks, NaNs and infinities are left out of everything.
namespace tensorsan {

enum class Calibration { kMinMax, kPercentile, kMse };

// It always holds zero.
struct ValueRange {
  float low = 0;
  float high = 0;
};

// A value is (code - zero_point) * scale.
struct ByteScale {
  float scale = 1;
  uint8_t zero_point = 0;

  static ByteScale Spanning(ValueRange range);
};

class ChannelStatistics {
 public:
  // Every tensor must have as many channels along `axis`.
  void Add(const Tensor& tensor, int64_t axis);

  int64_t channels() const { return std::ssize(ranges_); }  // Zero until there has been an element.
  double rows() const { return count_; }
  double Mean(int64_t channel) const { return sums_[channel] / count_; }
  double MeanSquare(int64_t channel) const { return squares_[channel] / count_; }
  float Peak(int64_t channel) const;

  // Of all channels, each times its factor. No factors stand for ones, here and below.
  ValueRange Range(std::span<const float> factors = {}) const;
  double RootMeanSquare(std::span<const float> factors = {}) const;

 private:
  std::vector<ValueRange> ranges_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  double count_ = 0;  // For each channel.
};

// Counts the elements that are not zero, since zero is exact under any scale.
class Histogram {
 public:
  explicit Histogram(ValueRange range);

  void Add(const Tensor& tensor, int64_t axis, std::span<const float> factors);
  ValueRange Choose(Calibration method) const;

 private:
  ValueRange WithoutTails() const;
  ValueRange WithLeastError() const;
  double SquaredError(ValueRange clipped) const;
  double bin_width() const;

  ValueRange range_;
  std::vector<int64_t> counts_;
};

}  // namespace tensorsan
