#include "kernels/narrow.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/float_flags.h"
#include "kernels/harness.h"

namespace tensorsan::kernels {
namespace {

using Bits = std::vector<uint16_t>;
constexpr NarrowType kTypes[] = {NarrowType::kFloat16, NarrowType::kBFloat16};

float Decode(NarrowType type, uint16_t bits) {
  if (type == NarrowType::kBFloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31  ? (fraction == 0 ? kInf : kNan)
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

// The harness moves floats, so these hold two elements each.
Floats InPairs(const Bits& bits) {
  Floats pairs((bits.size() + 1) / 2);
  std::memcpy(pairs.data(), bits.data(), bits.size() * sizeof(uint16_t));
  return pairs;
}

class Narrow : public KernelTest {
 protected:
  // Between 1/32 and 1/16 in size.
  Bits AnyWeights(NarrowType type, int64_t count) {
    const bool is_half = type == NarrowType::kFloat16;
    Bits bits(count);
    for (uint16_t& x : bits)
      x = (is_half ? 0x2800 + Between(0, 1023) : 0x3d00 + Between(0, 127)) | Between(0, 1) << 15;
    return bits;
  }

  testing::AssertionResult CheckMatMul(NarrowType type, const MatMulShape& shape) {
    const int64_t n = shape.n;
    const int64_t k = shape.k;
    const Bits b = AnyWeights(type, k * n);
    std::vector<Floats> inputs = {Uniform(shape.m * k), {}};
    Doubles product(shape.m * n);
    for (int64_t i = 0; i < k * n; ++i) {
      const double weight = Decode(type, b[shape.transpose_b ? i % n * k + i / n : i]);
      for (int64_t row = 0; row < shape.m; ++row)
        product[row * n + i % n] += inputs[0][row * k + i / n] * weight;
    }
    const Epilogue epilogue = AnyEpilogue({shape.m, n}, true, inputs);
    const std::vector<char> stored = Misalign(InPairs(b));
    const WeightColumns whole = {stored.data() + 1, n};
    TestWorkers workers = AnyWorkers();
    const auto packed = PackNarrowWeights(isa(), {&whole, 1}, k, shape.transpose_b, workers, [](size_t) {});
    return Computes(*MakeNarrowMatMul(isa(), type, shape, packed, epilogue), inputs,
                    Interpret(epilogue, {shape.m, n}, product, std::span(inputs).subspan(2)))
           << " of " << shape.m << " x " << k << " x " << n;
  }
};

TEST_P(Narrow, WideningIsExactForEveryValue) {
  Bits bits(65536 + 3);
  std::iota(bits.begin(), bits.end(), 0);
  for (const NarrowType type : kTypes) {
    TestWorkers workers = AnyWorkers();
    const int64_t count = std::ssize(bits);
    const Floats wide = Execute(*MakeWidening(isa(), type, count), {InPairs(bits)}, count, workers).values;
    for (int64_t i = 0; i < count; ++i) {
      const float expected = Decode(type, bits[i]);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(wide[i]) : wide[i] == expected) << bits[i];
    }
  }
}

TEST_P(Narrow, ShorteningRoundsTiesToEvenAndFlagsOverflow) {
  for (const NarrowType type : kTypes) {
    const uint16_t infinity = type == NarrowType::kFloat16 ? 0x7c00 : 0x7f80;
    Floats values;
    Bits expected;
    for (uint16_t low = 0; low + 1 < infinity; ++low) {
      const auto tie = static_cast<float>((double{Decode(type, low)} + Decode(type, low + 1)) / 2);
      values.insert(values.end(),
                    {Decode(type, low), std::nextafter(tie, 0.0F), -tie, std::nextafter(tie, kInf)});
      for (const int bits : {+low, +low, 0x8000 + low + low % 2, low + 1}) expected.push_back(bits);
    }
    for (const float last : {kInf, std::numeric_limits<float>::max()}) {
      values.insert(values.end(), {last, -last});
      expected.insert(expected.end(), {infinity, static_cast<uint16_t>(infinity | 0x8000)});
      const KernelPtr kernel = MakeShortening(isa(), type, std::ssize(values));
      if (kernel == nullptr) GTEST_SKIP() << "the reference evaluator does it";
      TestWorkers workers = AnyWorkers();
      const Outcome outcome = Execute(*kernel, {values}, std::ssize(values) / 2, workers);
      Bits actual(expected.size());
      std::memcpy(actual.data(), outcome.values.data(), actual.size() * sizeof(uint16_t));
      EXPECT_EQ(actual, expected);
      EXPECT_EQ(outcome.flags, last == kInf ? 0 : FE_OVERFLOW);
    }
  }
}

TEST_P(Narrow, MatMulCoversEveryTile) {
  for (const int64_t m : {1, 2, 3, 7}) {
    for (const int64_t n : {1, 3, 8, 9, 16, 17, 33, 48, 64, 65, 130}) {
      for (const NarrowType type : kTypes)
        ASSERT_TRUE(CheckMatMul(type, {.m = m, .n = n, .k = Between(1, 40), .transpose_b = OneIn(2)}));
    }
  }
}

TEST_P(Narrow, MatMulSpansBlocksOfDepth) {
  for (const int64_t m : {1, 2, 13})
    ASSERT_TRUE(CheckMatMul(kTypes[m % 2], {.m = m, .n = 150, .k = 2500, .transpose_b = OneIn(2)}));
}

TENSORSAN_FOR_EACH_ISA(Narrow);

}  // namespace
}  // namespace tensorsan::kernels
