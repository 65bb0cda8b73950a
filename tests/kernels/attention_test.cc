#include "kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/harness.h"
#include "kernels/rotary.h"

namespace tensorsan::kernels {
namespace {

// The heads share their keys and values, and the mask is one row.
Doubles DefineAttention(const AttentionShape& shape, const std::vector<Floats>& inputs) {
  Doubles result;
  for (int64_t row = 0; row < shape.heads[0] * shape.queries; ++row) {
    Doubles weights;
    for (int64_t key = 0; key < shape.keys; ++key) {
      double score = 0;
      for (int64_t i = 0; i < shape.depth; ++i) {
        score += double{inputs[0][row * shape.depth + i]} *
                 inputs[1][i * shape.key_strides[1] + key * shape.key_strides[2]];
      }
      weights.push_back(score * shape.query_scale * shape.score_scale + inputs[3][key]);
    }
    const double peak = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - peak);
    const double total = std::reduce(weights.begin(), weights.end());
    for (int64_t i = 0; i < shape.value_depth; ++i) {
      double sum = 0;
      for (int64_t key = 0; key < shape.keys; ++key) {
        sum += weights[key] * inputs[2][key * shape.value_strides[1] + i * shape.value_strides[2]];
      }
      result.push_back(sum / total);
    }
  }
  return result;
}

using Heads = KernelTest;

TEST_P(Heads, AttentionServesAnySizeAndEitherOrderOfKeysAndValues) {
  for (int trial = 0; trial < 80; ++trial) {
    const int64_t queries = Pick({1, 3, 4, 25});
    const int64_t keys = Pick({1, 7, 64, 257, 530});
    const int64_t depth = Pick({1, 5, 32});
    const int64_t value_depth = Pick({1, 17, 70});
    const AttentionShape shape = {
        .heads = {Between(1, 3)},
        .queries = queries,
        .keys = keys,
        .depth = depth,
        .value_depth = value_depth,
        .query_strides = {queries * depth, depth, 1},
        .key_strides = OneIn(2) ? Extents{0, 1, depth} : Extents{0, keys, 1},
        .value_strides = OneIn(2) ? Extents{0, 1, keys} : Extents{0, value_depth, 1},
        .mask_strides = {0, 0, 1},
        .output_strides = {queries * value_depth, value_depth, 1},
        .query_scale = OneIn(2) ? 1 : 0.5F,
        .score_scale = 3};
    std::vector<Floats> inputs = {Uniform(shape.heads[0] * queries * depth), Uniform(keys * depth),
                                  Uniform(keys * value_depth), Uniform(keys)};
    std::fill_n(inputs[3].begin(), Between(0, keys - 1), OneIn(2) ? -kInf : kLowest);
    if (OneIn(5)) Plant(inputs[Between(0, 3)], kNan);
    ASSERT_TRUE(Computes(*MakeAttention(isa(), shape), inputs, DefineAttention(shape, inputs)))
        << ", trial " << trial;
  }
}

TEST_P(Heads, RotaryTurnsEachPair) {
  constexpr int64_t kRows = 3;
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t half = Between(1, 40);
    const bool interleaved = OneIn(2);
    const bool shared = OneIn(2);
    const int64_t entries = shared ? half : 2 * half;
    const std::vector<Floats> inputs = {Uniform(kRows * 2 * half), Uniform(entries), Uniform(entries)};
    Doubles expected;
    for (int64_t element = 0; element < kRows * 2 * half; ++element) {
      const int64_t i = element % (2 * half);
      const double sign = (interleaved ? i % 2 : i / half) == 0 ? -1 : 1;
      const int64_t partner = element - static_cast<int64_t>(sign) * (interleaved ? 1 : half);
      const int64_t pair = interleaved ? i / 2 : i % half;
      const int64_t entry = shared ? pair : i;
      expected.push_back(double{inputs[0][element]} * inputs[1][entry] +
                         sign * inputs[0][partner] * inputs[2][entry]);
    }
    const RotaryShape shape = {
        {kRows}, 2 * half, {Extents{2 * half}, Extents{0}, Extents{0}}, interleaved, shared};
    ASSERT_TRUE(Computes(*MakeRotary(isa(), shape), inputs, expected)) << ", trial " << trial;
  }
}

TENSORSAN_FOR_EACH_ISA(Heads);

}  // namespace
}  // namespace tensorsan::kernels
