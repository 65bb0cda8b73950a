#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/float_flags.h"
#include "kernels/harness.h"
#include "kernels/nibble_matmul.h"

namespace tensorsan::kernels {
namespace {

using Bytes = std::vector<uint8_t>;

// Weights as a file holds them.
struct Weights {
  NibbleShape shape;
  Bytes codes;
  Floats scales;
  Bytes nibble_zeros;
  Floats float_zeros;

  int64_t blocks() const { return CeilDivide(shape.k, shape.block); }

  double At(int64_t n, int64_t k) const {
    const auto nibble = [&](const Bytes& rows, int64_t i) {
      return rows[n * (std::ssize(rows) / shape.n) + i / 2] >> (i % 2 * 4) & 15;
    };
    const int64_t block = k / shape.block;
    double zero = 8;
    if (shape.zero_points == ZeroPoints::kNibbles) zero = nibble(nibble_zeros, block);
    if (shape.zero_points == ZeroPoints::kFloats) zero = float_zeros[n * blocks() + block];
    return (nibble(codes, k) - zero) * scales[n * blocks() + block];
  }
};

Doubles DefineProduct(const Floats& a, const Weights& b, bool rounds_data) {
  const auto& [n, k, block, zero_points] = b.shape;
  Doubles c;
  for (auto row = a.begin(); row != a.end(); row += k) {
    Doubles data(row, row + k);
    for (int64_t first = 0; rounds_data && first < k; first += block) {
      const std::span own = std::span(data).subspan(first, std::min(block, k - first));
      if (!std::ranges::all_of(own, [](double value) { return std::isfinite(value); })) continue;
      const auto peak = static_cast<float>(std::max(std::ranges::max(own), -std::ranges::min(own)));
      if (peak == 0) continue;
      for (double& value : own)
        value = std::nearbyint(static_cast<float>(value) * (127 / peak)) * (peak / 127.0);
    }
    for (int64_t column = 0; column < n; ++column) {
      double sum = 0;
      for (int64_t i = 0; i < k; ++i) sum += data[i] * b.At(column, i);
      c.push_back(sum);
    }
  }
  return c;
}

class NibbleTest : public KernelTest {
 protected:
  Bytes RandomBytes(int64_t count) {
    Bytes bytes(count);
    for (uint8_t& byte : bytes) byte = Between(0, 255);
    return bytes;
  }

  Weights AnyWeights(int64_t n, int64_t k, int64_t block, ZeroPoints zero_points) {
    Weights b{{n, k, block, zero_points}};
    b.codes = RandomBytes(n * b.blocks() * block / 2);
    b.scales = Uniform(n * b.blocks(), 0.2F / std::sqrt(static_cast<float>(k)));
    b.nibble_zeros = RandomBytes(n * CeilDivide(b.blocks(), 2));
    b.float_zeros = Uniform(n * b.blocks(), 7);
    for (float& zero : b.float_zeros) zero += 7.5F;
    return b;
  }

  Weights AnyWeights(int64_t n, int64_t k) {
    return AnyWeights(n, k, Pick({16, 32, 32, 64, 128, 1024}), static_cast<ZeroPoints>(Between(0, 2)));
  }

  PackedWeightsPtr Pack(const Weights& b) {
    const std::vector<char> scales = Misalign(b.scales);
    const std::vector<char> zeros = Misalign(b.float_zeros);
    const auto bytes = [](const void* data) { return static_cast<const std::byte*>(data); };
    const std::byte* own_zeros =
        b.shape.zero_points == ZeroPoints::kFloats ? bytes(&zeros[1]) : bytes(b.nibble_zeros.data());
    TestWorkers workers = AnyWorkers();
    return PackNibbles(isa(), b.shape, {bytes(b.codes.data()), bytes(&scales[1]), own_zeros}, workers);
  }

  KernelPtr Make(int64_t rows, const Weights& b, bool rounds_data, const Epilogue& epilogue = {}) {
    return MakeNibbleMatMul(isa(), {rows, b.shape.n}, b.shape, rounds_data, Pack(b), epilogue);
  }

  testing::AssertionResult Check(int64_t rows, const Weights& b, bool rounds_data) {
    std::vector<Floats> inputs = {Uniform(rows * b.shape.k)};
    const Extents output = {rows, b.shape.n};
    const Epilogue epilogue = AnyEpilogue(output, true, inputs);
    const Doubles product = DefineProduct(inputs[0], b, rounds_data);
    return Computes(*Make(rows, b, rounds_data, epilogue), inputs,
                    Interpret(epilogue, output, product, std::span(inputs).subspan(1)))
           << " for " << rows << " rows, n " << b.shape.n << ", k " << b.shape.k << ", block "
           << b.shape.block << (rounds_data ? ", rounded" : "");
  }
};

TEST_P(NibbleTest, RoundTheEdgesOfTiles) {
  for (const bool rounds_data : {false, true}) {
    for (int64_t rows = 1; rows <= 15; ++rows) {
      for (const int64_t n : {Between(1, 17), Between(31, 33), Between(63, 65), Between(66, 150)})
        ASSERT_TRUE(Check(rows, AnyWeights(n, Pick({1, 15, 16, 33, 64, 100})), rounds_data));
    }
  }
}

TEST_P(NibbleTest, SeveralBandsOfRowsAndBlocksOfDepth) {
  for (const bool rounds_data : {false, true}) {
    ASSERT_TRUE(Check(13, AnyWeights(70, 1210), rounds_data));
    ASSERT_TRUE(Check(230, AnyWeights(3, 2400), rounds_data));
  }
}

// Each product is 15 * 127, which is the most that a sum of 16 bits must hold.
TEST_P(NibbleTest, TheLargestCodesDoNotSaturate) {
  for (const int64_t block : {16, 32, 256}) {
    Weights b = AnyWeights(20, 512, block, ZeroPoints::kEight);
    std::ranges::fill(b.codes, 0xff);
    for (const int64_t rows : {1, 7, 40}) {
      const Floats a(rows * 512, rows == 7 ? -1.0F : 1.0F);
      ASSERT_TRUE(Computes(*Make(rows, b, true), {a}, DefineProduct(a, b, false)));
    }
  }
}

TEST_P(NibbleTest, NanSpoilsOnlyItsRow) {
  for (const bool rounds_data : {false, true}) {
    for (const int64_t rows : {1, 3, 14}) {
      const Weights b = AnyWeights(19, 70);
      Floats a = Uniform(rows * 70);
      a[Between(0, std::ssize(a) - 1)] = kNan;
      ASSERT_TRUE(Computes(*Make(rows, b, rounds_data), {a}, DefineProduct(a, b, rounds_data)));
    }
  }
}

TEST_P(NibbleTest, ZerosRaiseNoFlagAndAnOverflowDoes) {
  for (const bool rounds_data : {false, true}) {
    for (const int64_t rows : {1, 3, 14}) {
      Weights b = AnyWeights(19, 70);
      std::ranges::fill(b.scales, 1e20F);
      const KernelPtr kernel = Make(rows, b, rounds_data);
      ASSERT_TRUE(Computes(*kernel, {Floats(rows * 70)}, Doubles(rows * 19)));
      TestWorkers workers = AnyWorkers();
      EXPECT_NE(Execute(*kernel, {Uniform(rows * 70, 1e30F)}, rows * 19, workers).flags & FE_OVERFLOW, 0);
    }
  }
}

TEST_P(NibbleTest, ACopyTakesOtherWeights) {
  const Weights first = AnyWeights(40, 64, 32, ZeroPoints::kNibbles);
  const Weights second = AnyWeights(40, 64, 32, ZeroPoints::kNibbles);
  const Floats a = Uniform(2 * 64);
  const KernelPtr kernel = Make(2, first, false);
  EXPECT_TRUE(Computes(*WithOtherNibbles(*kernel, Pack(second)), {a}, DefineProduct(a, second, false)));
  EXPECT_TRUE(Computes(*kernel, {a}, DefineProduct(a, first, false)));
}

TENSORSAN_FOR_EACH_ISA(NibbleTest);

}  // namespace
}  // namespace tensorsan::kernels
