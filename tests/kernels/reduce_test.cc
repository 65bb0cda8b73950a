#include "kernels/reduce.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/float_flags.h"
#include "kernels/copy.h"
#include "kernels/harness.h"
#include "kernels/pool.h"

namespace tensorsan::kernels {
namespace {

double DefineReduction(const Doubles& line, Reduction reduction) {
  if (reduction == Reduction::kSum) return std::accumulate(line.begin(), line.end(), 0.0);
  if (reduction == Reduction::kMean)
    return DefineReduction(line, Reduction::kSum) / static_cast<double>(line.size());
  const Instruction extreme = {reduction == Reduction::kMax ? Opcode::kMax : Opcode::kMin};
  return std::accumulate(line.begin(), line.end(), line[0],
                         [&](double a, double b) { return Define(extreme, a, b); });
}

int64_t OffsetOf(const AxisShape& shape, int64_t line, int64_t i) {
  return (line / shape.inner * shape.extent + i) * shape.inner + line % shape.inner;
}

Doubles LineOf(const Floats& x, const AxisShape& shape, int64_t line) {
  Doubles values;
  for (int64_t i = 0; i < shape.extent; ++i) values.push_back(x[OffsetOf(shape, line, i)]);
  return values;
}

Doubles DefineSoftmax(const Floats& x, const AxisShape& shape, bool logarithm) {
  Doubles y(x.size());
  for (int64_t line = 0; line < shape.outer * shape.inner; ++line) {
    const Doubles values = LineOf(x, shape, line);
    const double peak = DefineReduction(values, Reduction::kMax);
    double sum = 0;
    for (const double value : values) sum += std::exp(value - peak);
    for (int64_t i = 0; i < shape.extent; ++i) {
      y[OffsetOf(shape, line, i)] =
          logarithm ? values[i] - peak - std::log(sum) : std::exp(values[i] - peak) / sum;
    }
  }
  return y;
}

Doubles DefineNorm(const NormShape& shape, const std::vector<Floats>& inputs) {
  Doubles y;
  for (int64_t row = 0; row < shape.rows; ++row) {
    const Doubles x = LineOf(inputs[0], {shape.rows, shape.columns}, row);
    const double mean = shape.subtract_mean ? DefineReduction(x, Reduction::kMean) : 0;
    double variance = 0;
    for (const double value : x)
      variance += (value - mean) * (value - mean) / static_cast<double>(shape.columns);
    for (int64_t i = 0; i < shape.columns; ++i) {
      y.push_back((x[i] - mean) / std::sqrt(variance + shape.epsilon) * inputs[1][i] +
                  (shape.has_bias ? inputs[2][i] : 0));
    }
  }
  return y;
}

double DefinePool(const PoolShape& shape, bool average, const Floats& image, int64_t index) {
  const auto& [batch, height, width] = shape.window;
  const int64_t pixel = index / shape.channels;
  const int64_t line = pixel / width.output;
  Doubles values;
  double padded = 0;
  for (int64_t tap = 0; tap < height.kernel * width.kernel; ++tap) {
    const int64_t y =
        line % height.output * height.stride + tap / width.kernel * height.dilation - height.pad_before;
    const int64_t x =
        pixel % width.output * width.stride + tap % width.kernel * width.dilation - width.pad_before;
    if (y < height.input + shape.pad_bottom && x < width.input + shape.pad_right) ++padded;
    if (y < 0 || y >= height.input || x < 0 || x >= width.input) continue;
    values.push_back(image[((line / height.output * height.input + y) * width.input + x) * shape.channels +
                           index % shape.channels]);
  }
  if (!average) return values.empty() ? kLowest : DefineReduction(values, Reduction::kMax);
  return DefineReduction(values, Reduction::kSum) /
         (shape.count_padding ? padded : static_cast<double>(values.size()));
}

class Reduce : public KernelTest {
 protected:
  AxisShape AnyShape() {
    return {Pick({1, 2, 5}), Pick({1, 2, 7, 8, 33, 64, 131, 300}), OneIn(2) ? 1 : Pick({2, 8, 19, 64, 150})};
  }

  // Plants one kind of special value, or none.
  Floats AnyValues(int64_t count, float scale) {
    Floats values = Uniform(count, scale);
    if (OneIn(2)) Plant(values, Floats{kNan, kInf, -kInf}[Between(0, 2)]);
    return values;
  }
};

TEST_P(Reduce, AlongAnyAxis) {
  for (int trial = 0; trial < 200; ++trial) {
    const AxisShape shape = AnyShape();
    const auto reduction = static_cast<Reduction>(trial % 4);
    const Floats x = AnyValues(shape.outer * shape.extent * shape.inner, 1);
    Doubles expected;
    for (int64_t line = 0; line < shape.outer * shape.inner; ++line) {
      expected.push_back(DefineReduction(LineOf(x, shape, line), reduction));
    }
    ASSERT_TRUE(Computes(*MakeReduce(isa(), shape, reduction), {x}, expected)) << ", trial " << trial;
  }
}

TEST_P(Reduce, LongSumsStayAccurate) {
  for (const int64_t inner : {1, 2}) {
    constexpr int64_t kExtent = 1'000'003;
    EXPECT_TRUE(Computes(*MakeReduce(isa(), {1, kExtent, inner}, Reduction::kSum),
                         {Floats(kExtent * inner, 0.1f)}, Doubles(inner, kExtent * 0.1), 5e-5));
  }
}

TEST_P(Reduce, SoftmaxAlongAnyAxis) {
  for (int trial = 0; trial < 200; ++trial) {
    const AxisShape shape = AnyShape();
    const bool logarithm = OneIn(2);
    Floats x = AnyValues(shape.outer * shape.extent * shape.inner, OneIn(2) ? 3 : 100);
    Plant(x, kLowest);
    ASSERT_TRUE(
        Computes(*MakeSoftmax(isa(), shape, logarithm), {x}, DefineSoftmax(x, shape, logarithm), 2e-6))
        << ", trial " << trial;
  }
}

TEST_P(Reduce, SoftmaxOfMaskedRows) {
  const KernelPtr kernel = MakeSoftmax(isa(), {1, 3, 1}, false);
  EXPECT_TRUE(Computes(*kernel, {{-kInf, 5, kLowest}}, {0, 1, 0}, 0));
  EXPECT_TRUE(Computes(*kernel, {{kLowest, 3e38f, kLowest}}, {0, 1, 0}, 0));
  EXPECT_TRUE(Computes(*kernel, {{kLowest, -kInf, kLowest}}, {0.5, 0, 0.5}, 0));
  EXPECT_TRUE(Computes(*kernel, {{-kInf, -kInf, -kInf}}, {kNan, kNan, kNan}));
  EXPECT_TRUE(Computes(*kernel, {{1, kInf, 2}}, {kNan, kNan, kNan}));
}

TEST_P(Reduce, NormIsAccurateFarFromZero) {
  for (int trial = 0; trial < 100; ++trial) {
    const NormShape shape = {Pick({0, 1, 3, 40}), Pick({1, 2, 7, 16, 45, 384, 1001}), 1e-5f, !OneIn(3),
                             OneIn(2)};
    std::vector<Floats> inputs = {AnyValues(shape.rows * shape.columns, 1), Uniform(shape.columns)};
    if (shape.has_bias) inputs.push_back(Uniform(shape.columns));
    for (float& value : inputs[0]) value += trial % 2 == 0 ? 3000 : 0;
    ASSERT_TRUE(Computes(*MakeLayerNorm(isa(), shape), inputs, DefineNorm(shape, inputs), 2e-6))
        << ", trial " << trial;
  }
}

TEST_P(Reduce, NormFlagsASquareThatOverflows) {
  TestWorkers workers(1);
  EXPECT_EQ(Execute(*MakeLayerNorm(isa(), {1, 2, 0, false}), {{1e30f, 1}, {1, 1}}, 2, workers).flags,
            FE_OVERFLOW);
}

TEST_P(Reduce, FindsANanAnywhere) {
  for (int64_t size = 0; size < 70; ++size) {
    Floats values = Uniform(size);
    Plant(values, kInf);
    Plant(values, -kInf);
    TakeFaultFlags();
    ASSERT_FALSE(HasNan(isa(), Misalign(values).data() + 1, size));
    for (int64_t i = 0; i < size; ++i) {
      Floats faulty = values;
      faulty[i] = i % 2 == 0 ? -kNan : std::numeric_limits<float>::signaling_NaN();
      ASSERT_TRUE(HasNan(isa(), Misalign(faulty).data() + 1, size));
    }
    ASSERT_EQ(TakeFaultFlags(), 0);
  }
}

TEST_P(Reduce, PoolOfAnyWindow) {
  for (int trial = 0; trial < 300; ++trial) {
    const PoolShape shape = {{OneIn(30) ? 0 : Between(1, 2), AnyAxis(6), AnyAxis(24)},
                             OneIn(30) ? 0 : Pick({1, 3, 8, 17, 70}),
                             OneIn(2),
                             Between(0, 2),
                             Between(0, 2)};
    const auto& [batch, height, width] = shape.window;
    const bool average = OneIn(2);
    const Floats image = AnyValues(batch * height.input * width.input * shape.channels, 1);
    Doubles expected(batch * height.output * width.output * shape.channels);
    for (int64_t i = 0; i < std::ssize(expected); ++i) expected[i] = DefinePool(shape, average, image, i);
    const KernelPtr kernel = average ? MakeAveragePool(isa(), shape) : MakeMaxPool(isa(), shape);
    ASSERT_TRUE(Computes(*kernel, {image}, expected)) << ", trial " << trial;
  }
}

class Copy : public KernelTest {
 protected:
  // Lays `shape` out in a tensor whose size it returns, with its axes in any order and with gaps.
  int64_t Place(const Extents& shape, bool is_source, Placement& placement) {
    Extents order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    for (int64_t swaps = shape.empty() ? 0 : Pick({0, 0, 1, 3}); swaps > 0; --swaps) {
      std::swap(order[0], order[Between(0, std::ssize(order) - 1)]);
    }
    placement.offset = Between(0, 3);
    placement.strides.resize(shape.size());
    int64_t size = 1;
    for (const int64_t axis : order) {
      if (is_source && OneIn(6)) continue;
      size *= OneIn(8) ? 2 : 1;
      const bool reversed = is_source && shape[axis] > 0 && OneIn(6);
      placement.strides[axis] = reversed ? -size : size;
      if (reversed) placement.offset += (shape[axis] - 1) * size;
      size *= std::max<int64_t>(shape[axis], 1) + (OneIn(4) ? 1 : 0);
    }
    return size + 3;
  }
};

TEST_P(Copy, AnyBlocksInOrder) {
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t bytes = Pick({1, 2, 4, 4, 4, 8});
    std::vector<BlockCopy> blocks(Between(1, 2));
    std::vector<Floats> inputs;
    int64_t size = 0;
    for (BlockCopy& block : blocks) {
      block.shape.resize(Between(0, 4));
      do {
        for (int64_t& extent : block.shape) extent = OneIn(50) ? 0 : Pick({1, 2, 3, 4, 9, 32, 70, 150, 5000});
      } while (Count(block.shape) > 25'000 || (Count(block.shape) == 0 && std::ranges::max(block.shape) > 9));
      block.from.tensor = static_cast<int>(inputs.size());
      inputs.push_back(Uniform(Place(block.shape, true, block.from) * bytes / 4 + 1));
      size = std::max(size, Place(block.shape, false, block.to) * bytes / 4 + 1);
    }
    inputs.push_back(Uniform(size));  // What the output holds before.
    std::vector<char> expected = Misalign(inputs.back());
    for (const BlockCopy& block : blocks) {
      for (int64_t index = 0; index < Count(block.shape); ++index) {
        int64_t from = block.from.offset;
        int64_t to = block.to.offset;
        for (int64_t axis = 0, rest = index; axis < std::ssize(block.shape); rest /= block.shape[axis++]) {
          from += rest % block.shape[axis] * block.from.strides[axis];
          to += rest % block.shape[axis] * block.to.strides[axis];
        }
        std::copy_n(reinterpret_cast<const char*>(inputs[block.from.tensor].data()) + from * bytes, bytes,
                    &expected[1 + to * bytes]);
      }
    }
    TestWorkers workers = AnyWorkers();
    const Outcome outcome = Execute(*MakeCopy(isa(), static_cast<int>(bytes), blocks), inputs, size, workers,
                                    static_cast<int>(blocks.size()));
    ASSERT_TRUE(Misalign(outcome.values) == expected) << "trial " << trial;
    ASSERT_EQ(outcome.flags, 0);
  }
}

TENSORSAN_FOR_EACH_ISA(Reduce);
TENSORSAN_FOR_EACH_ISA(Copy);

}  // namespace
}  // namespace tensorsan::kernels
