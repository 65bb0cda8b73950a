#include "precision/quantize_weights.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "ops/convolution.h"
#include "ops/matmul.h"
#include "precision/weight_codes.h"

namespace tensorsan {
namespace {

constexpr double kLargestBiasCode = 1 << 29;

// Weights as a row for each output channel. A filter's row runs tap by tap, as channels-last kernels read it.
struct Rows {
  Rows(const Shape& shape, bool outputs_first)
      : count(shape[outputs_first ? 0 : 1]),
        channels(shape[outputs_first ? 1 : 0]),
        taps(ElementCount(shape) / count / channels),
        row_stride(outputs_first ? channels * taps : 1),
        channel_stride(outputs_first ? taps : count) {}

  int64_t length() const { return channels * taps; }

  // Calls visit(position in the row, channel, position in the tensor).
  template <typename Visit>
  void ForEach(int64_t row, Visit visit) const {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel)
        visit(tap * channels + channel, channel, row * row_stride + channel * channel_stride + tap);
    }
  }

  int64_t count;
  int64_t channels;  // Of one group.
  int64_t taps;
  int64_t row_stride;
  int64_t channel_stride;
};

// The variance that rounding the data and the weights adds to all the results of one row of data.
double ExpectedNoise(const ChannelStatistics& statistics, const std::vector<const Site*>& readers,
                     const std::vector<float>& factors) {
  constexpr double kUsableWeightSteps = 105;  // Neighbours that may not saturate cost about a sixth.
  const double data_step = ByteScale::Spanning(statistics.Range(factors)).scale;
  const double data_energy = std::pow(statistics.RootMeanSquare(factors), 2) * statistics.channels();
  double noise = 0;
  for (const Site* site : readers) {
    const Rows rows(site->weights.shape(), site->outputs_first);
    const std::span<const float> weights = site->weights.values<float>();
    for (int64_t row = 0; row < rows.count; ++row) {
      double energy = 0;
      double peak = 0;
      rows.ForEach(row, [&](int64_t /*position*/, int64_t channel, int64_t stored) {
        const double weight = factors.empty() ? weights[stored] : weights[stored] / factors[channel];
        energy += weight * weight;
        peak = std::max(peak, std::abs(weight));
      });
      noise += data_step * data_step * energy + std::pow(peak / kUsableWeightSteps, 2) * data_energy;
    }
  }
  return noise / 12;
}

class Rounder {
 public:
  Rounder(Site& site, const QuantizationPlan& plan, kernels::Workers& workers)
      : site_(site),
        options_(plan.options),
        input_(site.inputs.empty() ? nullptr : &plan.activations[site.inputs[0]]),
        workers_(workers),
        rows_(site.weights.shape(), site.outputs_first),
        groups_(site.node->As<Conv>() != nullptr ? site.node->As<Conv>()->group : 1) {
    for (int64_t group = 0; group < groups_; ++group) data_.push_back(DataOf(group));
  }

  void ToInt8() {
    // A MatMulInteger has no transposed form, and a MatMul's Transpose goes into its weights.
    const auto* gemm = site_.node->As<Gemm>();
    const bool is_static = options_.scheme == Scheme::kStaticInt8;
    const bool is_matrix = site_.node->IsOneOf<MatMul, Gemm>();
    const bool outputs_first = !is_matrix || (is_static && gemm != nullptr && gemm->transB);
    Shape shape = site_.weights.shape();
    if (outputs_first != site_.outputs_first) std::swap(shape[0], shape[1]);
    const Rows written(shape, outputs_first);
    site_.codes = Tensor::Uninitialized(ElementType::kI8, shape);
    site_.scales = Tensor::Uninitialized(ElementType::kF32, {rows_.count});
    const std::span<int8_t> codes = site_.codes.mutable_values<int8_t>();
    const std::span<float> scales = site_.scales.mutable_values<float>();
    const std::span<const float> bias = is_static ? Bias() : std::span<const float>();
    const Pairing pairing = ChoosePairing();
    ForEachRow([&](int64_t row, std::span<const float> weights, const RowData& data) {
      const double least = bias.empty() ? 0 : std::abs(bias[row]) / (input_->scale.scale * kLargestBiasCode);
      std::vector<int8_t> rounded(weights.size());
      scales[row] = RoundToInt8(weights, pairing, static_cast<float>(least), data, rounded);
      written.ForEach(row,
                      [&](int64_t k, int64_t /*channel*/, int64_t stored) { codes[stored] = rounded[k]; });
    });
    if (!bias.empty()) RoundBias(bias);
  }

  void ToInt4() {
    const int64_t blocks = CeilDivide(rows_.length(), options_.block_size);
    const int64_t code_bytes = blocks * options_.block_size / 2;
    const int64_t zero_bytes = CeilDivide(blocks, 2);
    site_.codes = Tensor::Zeros(ElementType::kU8, {rows_.count, blocks, options_.block_size / 2});
    site_.scales = Tensor::Zeros(ElementType::kF32, {rows_.count, blocks});
    site_.zero_points = Tensor::Zeros(ElementType::kU8, {rows_.count, zero_bytes});
    const Int4Row all{site_.codes.mutable_values<uint8_t>().data(),
                      site_.scales.mutable_values<float>().data(),
                      site_.zero_points.mutable_values<uint8_t>().data()};
    ForEachRow([&](int64_t row, std::span<const float> weights, const RowData& data) {
      RoundToInt4(
          weights, options_.block_size, data,
          {all.codes + row * code_bytes, all.scales + row * blocks, all.zero_points + row * zero_bytes});
    });
  }

 private:
  float FactorOf(int64_t channel) const {
    return input_ == nullptr || input_->factors.empty() ? 1 : input_->factors[channel];
  }

  RowData DataOf(int64_t group) const {
    if (input_ == nullptr || site_.shares_weights ||
        input_->statistics.channels() != groups_ * rows_.channels)
      return RowData(rows_.length());
    std::vector<double> means(rows_.length());
    std::vector<double> mean_squares(rows_.length());
    rows_.ForEach(0, [&](int64_t k, int64_t channel, int64_t /*stored*/) {
      const double factor = FactorOf(channel);
      means[k] = input_->statistics.Mean(group * rows_.channels + channel) * factor;
      mean_squares[k] = input_->statistics.MeanSquare(group * rows_.channels + channel) * factor * factor;
    });
    return {means, mean_squares};
  }

  // With an odd number of channels, one kernel starts its pairs anew at each tap, and another runs on.
  Pairing ChoosePairing() const {
    const bool is_depthwise = groups_ > 1 && rows_.channels == 1 && rows_.count == groups_;
    if (site_.kind == Site::Kind::kTable || is_depthwise) return Pairing::kNone;
    return rows_.taps > 1 && rows_.channels % 2 == 1 ? Pairing::kAny : Pairing::kEvenWithNext;
  }

  // Empty unless there is one that can join the integer sum.
  std::span<const float> Bias() const {
    const auto* gemm = site_.node->As<Gemm>();
    const Value* operand = site_.node->operand(2);
    if (operand == nullptr || (gemm != nullptr && (gemm->alpha != 1 || gemm->beta != 1))) return {};
    const Tensor& bias = operand->type.constant;
    if (bias.element() != ElementType::kF32 || bias.shape() != Shape{rows_.count}) return {};
    const auto fits = [&](float x) { return std::abs(x) / input_->scale.scale < 1e30F; };
    return std::ranges::all_of(bias.values<float>(), fits) ? bias.values<float>() : std::span<const float>();
  }

  void RoundBias(std::span<const float> bias) {
    std::vector<float> scales(bias.size());
    std::vector<int32_t> codes(bias.size());
    for (size_t row = 0; row < bias.size(); ++row) {
      scales[row] = input_->scale.scale * site_.scales.values<float>()[row];
      codes[row] = static_cast<int32_t>(std::nearbyint(double{bias[row]} / scales[row]));
    }
    site_.bias_scales = Tensor::Vector(scales);
    site_.bias_codes = Tensor::Vector(codes);
  }

  void ForEachRow(FunctionRef<void(int64_t, std::span<const float>, const RowData&)> round) {
    constexpr int64_t kRowsOfATask = 64;  // A cache line of codes, where the rows are columns.
    const std::span<const float> stored = site_.weights.values<float>();
    workers_.For(CeilDivide(rows_.count, kRowsOfATask), [&](int64_t task, std::byte* /*scratch*/) {
      std::vector<float> weights(rows_.length());
      for (int64_t row = task * kRowsOfATask; row < std::min((task + 1) * kRowsOfATask, rows_.count); ++row) {
        rows_.ForEach(row, [&](int64_t k, int64_t channel, int64_t position) {
          weights[k] = stored[position] / FactorOf(channel);
        });
        round(row, weights, data_[row / (rows_.count / groups_)]);
      }
    });
  }

  Site& site_;
  const QuantizeOptions& options_;
  const Activation* input_;
  kernels::Workers& workers_;
  Rows rows_;
  int64_t groups_;
  std::vector<RowData> data_;  // For each group.
};

}  // namespace

// No channel is enlarged, and the large ones shrink by only a power of their excess. So each keeps room for
// values beyond those of the samples.
std::vector<float> SmoothingFactors(const ChannelStatistics& statistics,
                                    const std::vector<const Site*>& readers) {
  constexpr double kWorthANode = 0.75;
  std::vector<float> peaks(statistics.channels());
  for (size_t channel = 0; channel < peaks.size(); ++channel) peaks[channel] = statistics.Peak(channel);
  std::vector<float> sorted = peaks;
  std::ranges::sort(sorted);
  const float usual = sorted.empty() ? 0 : sorted[sorted.size() / 2];
  if (usual == 0) return {};
  std::vector<float> best;
  double least = kWorthANode * ExpectedNoise(statistics, readers, {});
  for (const float power : {0.5F, 0.75F}) {
    std::vector<float> factors;
    for (const float peak : peaks) factors.push_back(std::pow(usual / std::max(peak, usual), power));
    if (const double noise = ExpectedNoise(statistics, readers, factors); noise < least) {
      least = noise;
      best = std::move(factors);
    }
  }
  return best;
}

void RoundWeights(Site& site, const QuantizationPlan& plan, kernels::Workers& workers) {
  if (!site.weights) return;
  Rounder rounder(site, plan, workers);
  const bool is_int4 = plan.options.scheme == Scheme::kInt4Weights && site.kind == Site::Kind::kProduct;
  is_int4 ? rounder.ToInt4() : rounder.ToInt8();
  site.weights.ReleasePages();
}

}  // namespace tensorsan
