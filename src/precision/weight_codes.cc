#include "precision/weight_codes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace tensorsan {
namespace {

constexpr float kLargestInt8 = 127;
constexpr float kLargestPair = 128;
constexpr float kLargestInt4 = 15;
constexpr float kSmallestWeightScale = 1e-18F;  // The product of two scales must be a normal float.

// To nearest even, for magnitudes below 2^22. Unlike nearbyint, it vectorises on every instruction set.
float Rounded(float x) {
  constexpr float kShift = 0x1.8p23F;
  return (x + kShift) - kShift;
}

bool FollowsPartner(Pairing pairing, size_t position) {
  return pairing == Pairing::kAny ? position > 0 : pairing == Pairing::kEvenWithNext && position % 2 == 1;
}

struct BlockGrid {
  float scale = 0;
  float zero_point = 0;
  float gain = 0;  // By how much the weighted squared error is less than that of all zeros.
};

// Rounds the block with a step, and fits the scale to those codes by least squares.
BlockGrid FitGrid(std::span<const float> block, const float* importance, float step, float zero_point) {
  constexpr size_t kLanes = 8;
  std::array<float, kLanes> cross{};
  std::array<float, kLanes> square{};
  const float density = 1 / step;
  const auto add = [&](size_t position, size_t lane) {
    const float level =
        std::min(std::max(Rounded(block[position] * density), -zero_point), kLargestInt4 - zero_point);
    cross[lane] += importance[position] * level * block[position];
    square[lane] += importance[position] * level * level;
  };
  size_t first = 0;
  for (; first + kLanes <= block.size(); first += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) add(first + lane, lane);
  }
  for (; first < block.size(); ++first) add(first, 0);
  const float all_cross = std::accumulate(cross.begin(), cross.end(), 0.0F);
  const float all_square = std::accumulate(square.begin(), square.end(), 0.0F);
  if (all_square == 0) return {};
  return {all_cross / all_square, zero_point, all_cross * all_cross / all_square};
}

BlockGrid ChooseGrid(std::span<const float> block, const float* importance) {
  float low = 0;
  float high = 0;
  for (const float weight : block) {
    low = std::min(low, weight);
    high = std::max(high, weight);
  }
  const float spanning = std::max(high / kLargestInt4 - low / kLargestInt4, kSmallestWeightScale);
  BlockGrid best{spanning, std::min(Rounded(-low / spanning), kLargestInt4)};
  for (const float share : {1.0F, 1.04F, 0.97F, 0.94F, 0.91F, 0.88F, 0.84F, 0.8F}) {
    const float step = spanning * share;
    const float centred = Rounded((kLargestInt4 - low / step - high / step) / 2);
    const BlockGrid grid = FitGrid(block, importance, step, std::clamp(centred, 0.0F, kLargestInt4));
    if (grid.gain > best.gain && std::isfinite(grid.gain) && grid.scale >= kSmallestWeightScale) best = grid;
  }
  return best;
}

void StoreNibble(uint8_t* bytes, size_t position, float code) {
  bytes[position / 2] |= static_cast<int>(code) << (position % 2 * 4);
}

}  // namespace

RowData::RowData(int64_t length) : importance_(length, 1), means_(length), gains_(length) {}

RowData::RowData(std::span<const double> means, std::span<const double> mean_squares)
    : RowData(std::ssize(means)) {
  // Other samples will wake positions that these left quiet.
  constexpr double kDamping = 0.05;
  const double typical = std::accumulate(mean_squares.begin(), mean_squares.end(), 0.0) / mean_squares.size();
  if (!(typical > 0)) return;
  double later = 1;
  for (size_t k = means.size(); k-- > 0;) {
    const double mean = means[k] / std::sqrt(typical);
    const double variance = std::max(mean_squares[k] / typical - mean * mean, 0.0) + kDamping;
    later += mean * mean / variance;
    importance_[k] = static_cast<float>(variance + mean * mean);
    means_[k] = static_cast<float>(mean);
    gains_[k] = static_cast<float>(mean / variance / later);
  }
}

float RoundToInt8(std::span<const float> row, Pairing pairing, float least, const RowData& data,
                  std::span<int8_t> codes) {
  float scale = std::max(least, kSmallestWeightScale);
  for (size_t k = 0; k < row.size(); ++k) {
    scale = std::max(scale, std::abs(row[k]) / kLargestInt8);
    if (FollowsPartner(pairing, k))
      scale = std::max(scale, std::abs(row[k] / kLargestPair + row[k - 1] / kLargestPair));
  }
  float bias = 0;  // In steps.
  for (size_t k = 0; k < row.size(); ++k) {
    const float partner = FollowsPartner(pairing, k) ? codes[k - 1] : 0;
    const float exact = row[k] / scale;
    const float code =
        std::clamp(Rounded(exact - bias * data.gain(k)), std::max(-kLargestInt8, -kLargestPair - partner),
                   std::min(kLargestInt8, kLargestPair - partner));
    bias += data.mean(k) * (code - exact);
    codes[k] = static_cast<int8_t>(code);
  }
  return scale;
}

void RoundToInt4(std::span<const float> row, int64_t block, const RowData& data, const Int4Row& out) {
  double bias = 0;
  for (size_t first = 0; first < row.size(); first += block) {
    const size_t end = std::min<size_t>(first + block, row.size());
    const BlockGrid grid = ChooseGrid(row.subspan(first, end - first), data.importance().data() + first);
    out.scales[first / block] = grid.scale;
    StoreNibble(out.zero_points, first / block, grid.zero_point);
    const double density = 1 / double{grid.scale};
    for (size_t k = first; k < end; ++k) {
      const double wanted = (row[k] - bias * data.gain(k)) * density + grid.zero_point;
      const float code = Rounded(static_cast<float>(std::clamp<double>(wanted, 0, kLargestInt4)));
      bias += data.mean(k) * (double{grid.scale} * (code - grid.zero_point) - row[k]);
      StoreNibble(out.codes, k, code);
    }
  }
}

}  // namespace tensorsan
