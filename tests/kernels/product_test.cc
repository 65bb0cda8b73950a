#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/float_flags.h"
#include "kernels/conv.h"
#include "kernels/harness.h"
#include "kernels/matmul.h"

namespace tensorsan::kernels {
namespace {

Doubles DefineMatMul(const MatMulShape& shape, const Extents& batch, const Floats& a, const Floats& b) {
  const auto& [a_batch, b_batch, m, n, k, transpose_a, transpose_b] = shape;
  Doubles c;
  for (int64_t item = 0; item < Count(batch); ++item) {
    const float* left = a.data() + BroadcastOffset(a_batch, batch, item) * m * k;
    const float* right = b.data() + BroadcastOffset(b_batch, batch, item) * k * n;
    for (int64_t i = 0; i < m * n; ++i) {
      const int64_t row = i / n;
      const int64_t column = i % n;
      double sum = 0;
      for (int64_t j = 0; j < k; ++j) {
        sum += double{left[transpose_a ? j * m + row : row * k + j]} *
               right[transpose_b ? column * k + j : j * n + column];
      }
      c.push_back(sum);
    }
  }
  return c;
}

// The input position that `tap` joins to `output`, or -1.
int64_t Reached(const WindowAxis& axis, bool transposed, int64_t output, int64_t tap) {
  const int64_t shift = tap * axis.dilation - axis.pad_before;
  if (transposed && (output - shift) % axis.stride != 0) return -1;
  const int64_t input = transposed ? (output - shift) / axis.stride : output * axis.stride + shift;
  return input >= 0 && input < axis.input ? input : -1;
}

Extents OutputOf(const ConvShape& shape) {
  return {shape.window.batch, shape.window.height.output, shape.window.width.output, shape.output_channels};
}

Doubles DefineConv(const ConvShape& shape, const Floats& image, const Floats& weights) {
  const auto& [batch, height, width] = shape.window;
  const int64_t inputs = shape.input_channels / shape.groups;
  const int64_t outputs = shape.output_channels / shape.groups;
  const int64_t taps = height.kernel * width.kernel;
  Doubles result(Count(OutputOf(shape)));
  for (int64_t pixel = 0; pixel < batch * height.output * width.output; ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t line = pixel / width.output;
      const int64_t y = Reached(height, shape.transposed, line % height.output, tap / width.kernel);
      const int64_t x = Reached(width, shape.transposed, pixel % width.output, tap % width.kernel);
      if (y < 0 || x < 0) continue;
      const float* source =
          image.data() + ((line / height.output * height.input + y) * width.input + x) * shape.input_channels;
      for (int64_t o = 0; o < shape.output_channels; ++o) {
        const int64_t first = o / outputs * inputs;
        const float* filter =
            weights.data() + (shape.transposed ? first * outputs + o % outputs : o * inputs) * taps + tap;
        const int64_t step = shape.transposed ? outputs * taps : taps;
        double sum = 0;
        for (int64_t i = 0; i < inputs; ++i) sum += double{source[first + i]} * filter[i * step];
        result[pixel * shape.output_channels + o] += sum;
      }
    }
  }
  return result;
}

class Product : public KernelTest {
 protected:
  // With a `special` value in A, there is no epilogue to hide where it went.
  testing::AssertionResult CheckMatMul(const MatMulShape& shape, const Extents& batch, bool pack,
                                       float special = 0) {
    const float scale = 1 / std::sqrt(static_cast<float>(shape.k + 1));
    std::vector<Floats> inputs = {Uniform(Count(shape.a_batch) * shape.m * shape.k),
                                  Uniform(Count(shape.b_batch) * shape.k * shape.n, scale)};
    if (special != 0) Plant(inputs[pack ? 0 : Between(0, 1)], special);
    Extents output = batch;
    output.insert(output.end(), {shape.m, shape.n});
    const Epilogue epilogue = special != 0 ? Epilogue{} : AnyEpilogue(output, true, inputs);
    const Doubles expected = Interpret(epilogue, output, DefineMatMul(shape, batch, inputs[0], inputs[1]),
                                       std::span(inputs).subspan(2));
    PackedWeightsPtr packed;
    if (pack) {
      TestWorkers workers = AnyWorkers();
      packed = PackMatMulWeights(isa(), Misalign(inputs[1]).data() + 1, shape.k, shape.n, shape.transpose_b,
                                 workers);
      inputs[1].clear();
    }
    return Computes(*MakeMatMul(isa(), shape, packed, epilogue), inputs, expected)
           << " of " << shape.m << " x " << shape.k << " x " << shape.n;
  }

  // The weights are packed for `hint`.
  KernelPtr Make(const ConvShape& shape, const ConvShape& hint, const Floats& weights, bool exact,
                 const Epilogue& epilogue) {
    TestWorkers workers = AnyWorkers();
    return MakeConv(isa(), shape, PackConvWeights(isa(), Misalign(weights).data() + 1, hint, exact, workers),
                    epilogue);
  }

  std::pair<Floats, Floats> ImageAndWeights(const ConvShape& shape) {
    const auto& [batch, height, width] = shape.window;
    const int64_t k = shape.input_channels / shape.groups * height.kernel * width.kernel;
    return {Uniform(batch * height.input * width.input * shape.input_channels),
            Uniform(k * shape.output_channels, 1 / std::sqrt(static_cast<float>(k + 1)))};
  }

  testing::AssertionResult CheckConv(const ConvShape& shape, float special = 0) {
    auto [image, weights] = ImageAndWeights(shape);
    if (special != 0) Plant(image, special);
    std::vector<Floats> inputs = {image};
    const Epilogue epilogue = special != 0 ? Epilogue{} : AnyEpilogue(OutputOf(shape), true, inputs);
    ConvShape hint = shape;
    hint.window.batch = 0;
    for (WindowAxis* axis : {&hint.window.height, &hint.window.width})
      axis->input = axis->output = axis->pad_before = 0;
    return Computes(*Make(shape, hint, weights, special != 0 || OneIn(2), epilogue), inputs,
                    Interpret(epilogue, OutputOf(shape), DefineConv(shape, image, weights),
                              std::span(inputs).subspan(1)));
  }

  float AnySpecial() { return !OneIn(4) ? 0 : OneIn(2) ? kNan : kInf; }
};

TEST_P(Product, MatMulCoversEveryTile) {
  for (int64_t m = 1; m <= 7; ++m) {
    for (const int64_t n : {1, 3, 4, 7, 8, 9, 12, 16, 17, 31, 32, 33, 48, 63, 64, 65}) {
      ASSERT_TRUE(CheckMatMul({.m = m, .n = n, .k = Between(1, 13)}, {}, true, AnySpecial()));
    }
  }
}

TEST_P(Product, MatMulBroadcastsAndTransposes) {
  for (int trial = 0; trial < 300; ++trial) {
    Extents batch(Between(0, 3));
    for (int64_t& extent : batch) extent = OneIn(30) ? 0 : Between(1, 3);
    const bool pack = OneIn(3);
    MatMulShape shape = {batch,
                         pack ? Extents{} : AnyBroadcast(batch),
                         Pick({0, 1, 1, 1, 2, 5, 6, 7, 13, 25}),
                         Pick({0, 1, 2, 8, 15, 17, 33, 70, 130}),
                         Pick({0, 1, 3, 4, 9, 32, 41}),
                         OneIn(3),
                         OneIn(2)};
    if (!pack && OneIn(2)) std::swap(shape.a_batch, shape.b_batch);
    ASSERT_TRUE(CheckMatMul(shape, batch, pack, AnySpecial())) << ", trial " << trial;
  }
}

TEST_P(Product, MatMulSpansBlocks) {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{13, 150, 577},
                                {7, 70, 1700},
                                {601, 19, 20},
                                {8, 1100, 9},
                                {1, 1300, 600},
                                {49, 129, 260}}) {
    for (int form = 0; form < 4; ++form) {
      ASSERT_TRUE(CheckMatMul({{}, {}, m, n, k, form == 3, form % 2 == 1}, {}, form < 2));
    }
  }
}

TEST_P(Product, ATallMatMulFetchesAhead) {
  if (isa() != Isa::kAvx512) GTEST_SKIP() << "only AVX-512 has tiles for it";
  for (const bool pack : {true, false}) ASSERT_TRUE(CheckMatMul({.m = 4001, .n = 65, .k = 101}, {}, pack));
}

TEST_P(Product, MatMulFlagsWhatItGivesBirthTo) {
  TestWorkers workers(1);
  for (const int64_t m : {1, 7}) {
    const KernelPtr kernel = MakeMatMul(isa(), {.m = m, .n = 3, .k = 2}, nullptr, {});
    EXPECT_EQ(Execute(*kernel, {Floats(2 * m, 1e30f), Floats(6, 1e30f)}, 3 * m, workers).flags, FE_OVERFLOW);
    EXPECT_EQ(Execute(*kernel, {Floats(2 * m, kInf), Floats(6, 0)}, 3 * m, workers).flags, FE_INVALID);
  }
}

TEST_P(Product, FusedReluKeepsNanAndMasksFlow) {
  Epilogue epilogue;
  AppendInput(epilogue, Opcode::kAdd, {3});
  Append(epilogue, Opcode::kRelu);
  const KernelPtr kernel = MakeMatMul(isa(), {.m = 2, .n = 3, .k = 1}, nullptr, epilogue);
  EXPECT_TRUE(Computes(*kernel, {{kNan, 1}, {1, -2, 3}, {0, 0, 0}}, {kNan, kNan, kNan, 1, 0, 3}));
  EXPECT_TRUE(Computes(*kernel, {{1, 2}, {1, -2, 3}, {0, kInf, -kInf}}, {1, kInf, 0, 2, kInf, 0}));
}

TEST_P(Product, ActivationsAndImmediatesApplyInAnyOrder) {
  constexpr std::array kOpcodes = {Opcode::kHardSwish, Opcode::kRelu, Opcode::kMul, Opcode::kAdd};
  for (int chain = 0; chain < 256; ++chain) {
    Epilogue epilogue;
    for (int i = 0; i < 4; ++i) Append(epilogue, kOpcodes[chain >> 2 * i & 3], Immediate(Uniform(1, 2)[0]));
    const MatMulShape shape = {.m = 2, .n = 19, .k = 1};
    const std::vector<Floats> inputs = {Uniform(2, 2), Uniform(19, 2)};
    ASSERT_TRUE(Computes(*MakeMatMul(isa(), shape, nullptr, epilogue), inputs,
                         Interpret(epilogue, {2, 19}, DefineMatMul(shape, {}, inputs[0], inputs[1]), {})))
        << ", chain " << chain;
  }
}

TEST_P(Product, OnlyLargeWorkIsSplit) {
  const auto tasks = [&](int64_t size, int threads) {
    TestWorkers workers(threads);
    const Floats matrix(size * size, 1);
    Execute(*MakeMatMul(isa(), {.m = size, .n = size, .k = size}, nullptr, {}), {matrix, matrix}, size * size,
            workers);
    return workers.tasks();
  };
  EXPECT_EQ(tasks(8, 64), 1);
  EXPECT_GE(tasks(320, 64), 64);
  EXPECT_EQ(tasks(320, 2) % 2, 0);
}

TEST_P(Product, WeightsServeOnlyTheirOwnKernel) {
  TestWorkers workers(1);
  const PackedWeightsPtr packed = PackMatMulWeights(isa(), Floats(6).data(), 2, 3, false, workers);
  EXPECT_THROW(MakeMatMul(isa(), {.m = 1, .n = 3, .k = 5}, packed, {}), Error);
}

TEST_P(Product, ConvOfAnyWindow) {
  for (int trial = 0; trial < 400; ++trial) {
    const bool transposed = OneIn(3);
    const int64_t groups = Pick({1, 1, 1, 2, 3});
    const ConvShape shape = {
        {OneIn(40) ? 0 : Between(1, 2), AnyAxis(6, transposed), AnyAxis(transposed ? 6 : 14, transposed)},
        groups * (OneIn(40) ? 0 : Pick({1, 2, 3, 8, 35})),
        groups * (OneIn(40) ? 0 : Pick({1, 2, 7, 16, 21})),
        groups,
        transposed};
    ASSERT_TRUE(CheckConv(shape, AnySpecial())) << ", trial " << trial;
  }
}

TEST_P(Product, DepthwiseConv) {
  for (int trial = 0; trial < 150; ++trial) {
    const int64_t channels = Pick({2, 5, 8, 16, 23, 32, 75, 130});
    ASSERT_TRUE(
        CheckConv({{Between(1, 2), AnyAxis(6), AnyAxis(30)}, channels, channels, channels}, AnySpecial()))
        << ", trial " << trial;
  }
}

TEST_P(Product, ChannelTilesCoverEveryWidth) {
  for (int trial = 0; trial < 240; ++trial) {
    const int64_t outputs = trial % 3 == 0 ? Pick({2, 4, 8, 16}) : 1;
    const int64_t inputs = OneIn(2) ? outputs : Between(1, outputs);
    const int64_t groups = CeilDivide(Pick({16, 17, 24, 32, 40}), inputs) + (OneIn(12) ? 260 / outputs : 0);
    WindowAxis width = {
        .output = trial / 3 % 40 + 1, .kernel = outputs > 1 ? 3 : Pick({3, 5, 7}), .stride = Between(1, 2)};
    width.dilation = width.stride == 1 ? Pick({1, 1, 2, 9}) : 1;
    const int64_t reach = (width.kernel - 1) * width.dilation;
    width.pad_before = Between(0, reach + 1);
    width.input = std::max<int64_t>(
        (width.output - 1) * width.stride + 1 + reach - width.pad_before - Between(0, reach), 1);
    const WindowAxis height = OneIn(10) ? WindowAxis{10, 10, 3, 1, 1, 1} : AnyAxis(3);
    ASSERT_TRUE(
        CheckConv({{Between(1, 2), height, width}, groups * inputs, groups * outputs, groups}, AnySpecial()))
        << ", trial " << trial;
  }
}

TEST_P(Product, ConvOfLongLinesAndFewChannels) {
  for (int trial = 0; trial < 160; ++trial) {
    const bool transposed = OneIn(3);
    const int64_t groups = Pick({1, 1, 2});
    WindowAxis width = {.output = 40 + trial % 70, .kernel = Pick({1, 2, 3}), .stride = Pick({1, 1, 2})};
    width.pad_before = Between(0, width.kernel / 2);
    width.input = transposed ? CeilDivide(width.output, width.stride) : width.output * width.stride;
    const ConvShape shape = {{Between(1, 2), OneIn(2) ? WindowAxis{} : AnyAxis(3, transposed), width},
                             groups * Pick({3, 16, 24, 33}),
                             groups * Pick({1, 2, 3, 9, 24, 40, 70}),
                             groups,
                             transposed};
    ASSERT_TRUE(CheckConv(shape, AnySpecial())) << ", trial " << trial;
  }
}

TEST_P(Product, ToomCookServesAnySize) {
  for (int trial = 0; trial < 100; ++trial) {
    WindowAxis axis = {.output = OneIn(8) ? Between(200, 420) : Between(1, 40),
                       .kernel = 3 + trial % 11,
                       .dilation = Pick({1, 1, 2, 5, 30})};
    const int64_t reach = (axis.kernel - 1) * axis.dilation;
    axis.pad_before = Between(0, reach);
    axis.input = std::max<int64_t>(axis.output + reach - axis.pad_before - Between(0, reach), 1);
    const int64_t breadth = axis.output > 40 ? 1 : Pick({1, 1, 3, 7});
    const bool upright = OneIn(3);
    const int64_t groups = Pick({1, 1, 2});
    ConvShape shape = {{Pick({1, 1, 2}), {breadth, breadth}, axis},
                       groups * Pick({32, 35, 49}),
                       groups * Pick({32, 41, 70}),
                       groups};
    if (trial < 3) shape = {{1, {}, {130, 130, 5 + trial, 1, 2, 4}}, 600, 128};
    ConvShape hint = shape;
    hint.window.width.output = 10'000;
    for (Window* window : {&shape.window, &hint.window}) {
      if (upright) std::swap(window->height, window->width);
    }
    auto [image, weights] = ImageAndWeights(shape);
    std::vector<Floats> inputs = {image};
    const Epilogue epilogue = AnyEpilogue(OutputOf(shape), true, inputs);
    const KernelPtr kernel = Make(shape, hint, weights, false, epilogue);
    ASSERT_EQ(kernel->name(), "conv-toom-cook") << ", trial " << trial;
    ASSERT_TRUE(Computes(*kernel, inputs,
                         Interpret(epilogue, OutputOf(shape), DefineConv(shape, image, weights),
                                   std::span(inputs).subspan(1))))
        << ", trial " << trial;
  }
}

TEST_P(Product, ConvSpansBlocks) {
  const WindowAxis same = {.input = 4, .output = 4, .kernel = 3, .pad_before = 1};
  const WindowAxis stem = {.input = 37, .output = 19, .kernel = 7, .stride = 2, .pad_before = 3};
  const WindowAxis long_filter = {.input = 400, .output = 9, .kernel = 256, .stride = 32, .pad_before = 64};
  const WindowAxis upsample = {.input = 130, .output = 260, .kernel = 4, .stride = 2, .pad_before = 1};
  for (const ConvShape& shape :
       std::vector<ConvShape>{{{1, same, same}, 600, 9},
                              {{1, same, same}, 130, 150},
                              {{1, stem, stem}, 3, 17},
                              {{1, stem, stem}, 30, 5},
                              {{2, {}, long_filter}, 1, 18},
                              {{2, {}, long_filter}, 3, 18},
                              {{1, {5, 5}, {7, 7}}, 1200, 140, 2},
                              {{1, {}, upsample}, 300, 5, 1, true},
                              {{2, {9, 17, 3, 2, 1, 1}, {12, 24, 4, 2, 1, 1}}, 200, 70, 1, true}}) {
    ASSERT_TRUE(CheckConv(shape)) << " of " << shape.input_channels << " to " << shape.output_channels
                                  << " channels";
  }
}

TEST_P(Product, WinogradServesAnySize) {
  const auto axis = [&](int64_t output) {
    const int64_t dilation = Pick({1, 1, 1, 2, 3});
    const int64_t reach = 2 * dilation;
    const int64_t pad = Between(0, reach);
    return WindowAxis{
        std::max<int64_t>(output + reach - pad - Between(0, reach), 1), output, 3, 1, dilation, pad};
  };
  for (int trial = 0; trial < 60; ++trial) {
    const bool large = trial % 2 == 0;
    ConvShape shape = {{Pick({1, 1, 2}), axis(Between(1, 9)), axis(Between(1, 27))},
                       Pick({32, 35, 49}),
                       Pick({32, 41, 64, 70})};
    // The most channels that each form takes.
    if (trial < 2) shape = {{1, axis(large ? 8 : 4), axis(large ? 26 : 19)}, large ? 384 : 576, 65};
    ConvShape hint = shape;
    hint.window.batch = hint.window.height.dilation = hint.window.width.dilation = 1;
    hint.window.height.output = large ? 56 : 2;
    hint.window.width.output = large ? 56 : 66;
    auto [image, weights] = ImageAndWeights(shape);
    std::vector<Floats> inputs = {image};
    const Epilogue epilogue = AnyEpilogue(OutputOf(shape), true, inputs);
    const KernelPtr kernel = Make(shape, hint, weights, false, epilogue);
    ASSERT_EQ(kernel->name(), large ? "conv-winograd4" : "conv-winograd2");
    ASSERT_EQ(Make(shape, hint, weights, true, epilogue)->name(), "conv-direct");
    ASSERT_TRUE(Computes(*kernel, inputs,
                         Interpret(epilogue, OutputOf(shape), DefineConv(shape, image, weights),
                                   std::span(inputs).subspan(1))))
        << ", trial " << trial;
  }
}

TENSORSAN_FOR_EACH_ISA(Product);

}  // namespace
}  // namespace tensorsan::kernels
