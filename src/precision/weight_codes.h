#pragma once

#include <cstdint>
#include <span>
#include <vector>

// Rounds the weights of one output channel: a row, whose positions run along the reduction.
namespace tensorsan {

// What is known of the data that meets each position of a row. It decides which errors matter.
class RowData {
 public:
  explicit RowData(int64_t length);  // Nothing is known.
  RowData(std::span<const double> means, std::span<const double> mean_squares);

  std::span<const float> importance() const { return importance_; }

  // Rounding errors, each times the mean of its data, add up to a bias in the result. The weight at a
  // position moves by its gain times the bias so far, which cancels the bias at the least cost in variance.
  float mean(int64_t position) const { return means_[position]; }
  float gain(int64_t position) const { return gains_[position]; }

 private:
  std::vector<float> importance_;
  std::vector<float> means_;
  std::vector<float> gains_;
};

// AVX2 adds two neighbouring products of a byte and a weight in 16 bits. That cannot saturate if neighbours
// of one sign have magnitudes that add up to 128 at most. This says which neighbours a kernel may pair.
enum class Pairing { kNone, kEvenWithNext, kAny };

// Gives symmetric codes that obey the pairing, and returns their scale: the least that does, from `least` up.
float RoundToInt8(std::span<const float> row, Pairing pairing, float least, const RowData& data,
                  std::span<int8_t> codes);

// A row as MatMulNBits stores it. The codes and the zero points are two to a byte, and must start as zeros.
struct Int4Row {
  uint8_t* codes;
  float* scales;
  uint8_t* zero_points;
};

// `block` is a multiple of 16.
void RoundToInt4(std::span<const float> row, int64_t block, const RowData& data, const Int4Row& out);

}  // namespace tensorsan
