#include "kernels/integer.h"

#include <algorithm>
#include <cmath>

#include "base/float_flags.h"
#include "kernels/harness.h"

namespace tensorsan::kernels {
namespace {

using Bytes = std::vector<uint8_t>;

class IntegerTest : public KernelTest {
 protected:
  Bytes RandomBytes(int64_t count) {
    Bytes bytes(count);
    for (uint8_t& byte : bytes) byte = Between(0, 255);
    return bytes;
  }

  template <typename T>
  std::vector<T> Output(const Kernel& kernel, const std::vector<const void*>& inputs, int64_t count) {
    std::vector<T> output(count);
    std::vector<std::byte> scratch(kernel.scratch_bytes());
    kernel.Run({inputs, std::vector<void*>{output.data()}, scratch.data(), workers_});
    return output;
  }

  TestWorkers workers_{4};
};

int Code(uint8_t byte, bool is_signed) { return is_signed ? static_cast<int8_t>(byte) : byte; }

// A signal through filters of some taps.
TEST_P(IntegerTest, SumsAreExactWithEachInstruction) {
  for (int round = 0; round < 60; ++round) {
    const bool is_depthwise = round % 5 == 0;
    const int64_t groups = is_depthwise ? Between(2, 90) : Between(1, 2);
    const int64_t inputs = is_depthwise ? 1 : Between(1, 40);
    const int64_t outputs = is_depthwise ? 1 : Between(1, 90);
    const int64_t taps = Between(1, 3);
    const int64_t length = Between(1, 30);
    const int64_t channels = groups * outputs;
    const bool is_small = round % 3 == 0;
    const IntegerProductShape shape = {
        .conv = {{.width = {length, length, taps, 1, 1, taps / 2}}, groups * inputs, channels, groups},
        .output = {length, channels},
        .signed_data = Between(0, 1) == 0,
        .signed_weights = is_small || Between(0, 1) == 0,
        .zero_per_channel = true,
        .gives_sums = true,
        .without_vnni = round % 4 != 0};
    const Bytes x = RandomBytes(length * groups * inputs);
    const Bytes zeros = RandomBytes(channels + 1);
    Bytes w = RandomBytes(channels * inputs * taps);
    for (uint8_t& weight : w) weight = is_small ? weight % 129 - 64 : weight;
    // Only a few pairs can saturate.
    for (size_t i = 0; round % 3 == 1 && i < w.size(); ++i) {
      if (Between(0, 20) > 0) w[i] = w[i] % 129 - (shape.signed_weights ? 64 : -64);
    }

    std::vector<int32_t> expected(length * channels);
    for (int64_t i = 0; i < length * channels; ++i) {
      const int64_t channel = i % channels;
      for (int64_t k = 0; k < inputs * taps; ++k) {
        const int64_t pixel = i / channels + k % taps - taps / 2;
        if (pixel < 0 || pixel >= length) continue;
        const uint8_t code = x[(pixel * groups + channel / outputs) * inputs + k / taps];
        expected[i] += (Code(code, shape.signed_data) - Code(zeros.back(), shape.signed_data)) *
                       (Code(w[channel * inputs * taps + k], shape.signed_weights) -
                        Code(zeros[channel], shape.signed_weights));
      }
    }
    const KernelPtr kernel =
        MakeIntegerProduct(isa(), shape, PackIntegerWeights(isa(), w.data(), shape, workers_), {});
    if (is_small && !is_depthwise && shape.without_vnni) {
      EXPECT_EQ(kernel->name(), "int8-pairs");
    }
    ASSERT_EQ(Output<int32_t>(*kernel, {x.data(), nullptr, nullptr, &zeros.back(), nullptr, zeros.data()},
                              length * channels),
              expected)
        << "round " << round << ", " << kernel->name();
  }
}

// Depthwise lines and whole tiles encode in registers, and take a Clip with them.
TEST_P(IntegerTest, ClipsAndEncodesAProductAndFlagsOnlyWhatTheCodesLose) {
  for (int round = 0; round < 80; ++round) {
    const bool is_depthwise = round % 2 == 0;
    const int64_t channels = round % 8 < 6 ? 16 * Between(1, 6) : Between(2, 1100);
    const int64_t inputs = is_depthwise ? 1 : 4 * Between(1, 5), taps = is_depthwise ? 3 : 1;
    const auto axis = [&] {
      const int64_t stride = is_depthwise ? Between(1, 2) : 1, before = Between(0, taps - 1),
                    input = Between(3, 9);
      return WindowAxis{input, (input + before + Between(0, taps / 2) - taps) / stride + 1, taps, stride, 1,
                        before};
    };
    const Window window = {2, axis(), axis()};
    const auto& [batch, height, width] = window;
    const int64_t pixel_size = is_depthwise ? channels : inputs,
                  count = batch * height.output * width.output * channels;
    const IntegerProductShape shape = {.conv = {window, pixel_size, channels, is_depthwise ? channels : 1},
                                       .output = {batch, height.output, width.output, channels},
                                       .signed_data = Between(0, 1) == 0,
                                       .signed_weights = Between(0, 1) == 0,
                                       .zero_per_channel = true};
    const Bytes x = RandomBytes(batch * height.input * width.input * pixel_size),
                zeros = RandomBytes(channels + 1);
    const Bytes w = RandomBytes(channels * inputs * taps * taps);
    const float scale = 1.0F / 1024;  // With this, every step is exact.
    const auto high = static_cast<float>(round % 3 == 0 ? 300 : 40);
    const CodedEpilogue epilogue = {.floats = {{{.opcode = Opcode::kClip, .alpha = -20, .beta = high}}},
                                    .encoded = Coding{0.5F, -30, true}};
    std::vector<int8_t> expected(count);
    bool is_lost = false;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t channel = i % channels, pixel = i / channels, line = pixel / width.output;
      int sum = 0;
      for (int64_t k = 0; k < inputs * taps * taps; ++k) {
        const int64_t down = line % height.output * height.stride + k / taps % taps - height.pad_before;
        const int64_t across = pixel % width.output * width.stride + k % taps - width.pad_before;
        if (down < 0 || down >= height.input || across < 0 || across >= width.input) continue;
        const int64_t at = (line / height.output * height.input + down) * width.input + across;
        sum += (Code(x[at * pixel_size + (is_depthwise ? channel : k)], shape.signed_data) -
                Code(zeros.back(), shape.signed_data)) *
               (Code(w[channel * inputs * taps * taps + k], shape.signed_weights) -
                Code(zeros[channel], shape.signed_weights));
      }
      const float steps = 2 * std::clamp(static_cast<float>(sum) * scale, -20.0F, high);
      is_lost |= steps > 157.99F;
      expected[i] = static_cast<int8_t>(std::min(std::nearbyint(steps) - 30, 127.0F));
    }
    const KernelPtr kernel =
        MakeIntegerProduct(isa(), shape, PackIntegerWeights(isa(), w.data(), shape, workers_), epilogue);
    std::vector<int8_t> actual;
    const int flags = FaultFlagsOf([&] {
      actual =
          Output<int8_t>(*kernel, {x.data(), nullptr, &scale, &zeros.back(), nullptr, zeros.data()}, count);
    });
    ASSERT_EQ(actual, expected) << "round " << round;
    EXPECT_EQ(flags, is_lost ? FE_OVERFLOW : 0) << "round " << round;
  }
}

TEST_P(IntegerTest, EncodesWhatItDecodes) {
  for (const bool is_signed : {false, true}) {
    const Coding coding = {0.037F, is_signed ? -9 : 77, is_signed};
    const Bytes codes = RandomBytes(2101);
    TakeFaultFlags();
    const Floats values =
        Output<float>(*MakeCodedElementwise(isa(), {2101}, {.decoded = {coding}}), {codes.data()}, 2101);
    for (size_t i = 0; i < codes.size(); ++i)
      ASSERT_EQ(values[i], static_cast<float>(Code(codes[i], is_signed) - coding.zero) * coding.scale);
    EXPECT_EQ(
        Output<uint8_t>(*MakeCodedElementwise(isa(), {2101}, {.encoded = coding}), {values.data()}, 2101),
        codes);
    EXPECT_EQ(TakeFaultFlags(), 0);
  }
}

TEST_P(IntegerTest, EncodingFlagsWhatItLoses) {
  const auto flags_of = [&](const Floats& values, int32_t zero, uint8_t last_code) {
    const KernelPtr kernel = MakeCodedElementwise(isa(), {std::ssize(values)}, {.encoded = Coding{1, zero}});
    return FaultFlagsOf(
        [&] { EXPECT_EQ(Output<uint8_t>(*kernel, {values.data()}, values.size()).back(), last_code); });
  };
  EXPECT_EQ(flags_of({1, 2, 3, 4, 245.4F}, 10, 255), 0);
  EXPECT_EQ(flags_of({1, 2, 3, 4, 250}, 10, 255), FE_OVERFLOW);
  EXPECT_EQ(flags_of({1, 2, 3, 4, -12}, 10, 0), FE_OVERFLOW);
  EXPECT_EQ(flags_of({1, 2, 3, 4, -12}, 0, 0), 0);  // It stands for a Relu.
  EXPECT_EQ(flags_of({1, 2, 3, 4, kNan}, 10, 0), FE_INVALID);
  EXPECT_EQ(flags_of({0.1F, 0.2F, -0.3F, 200}, 10, 210), FE_OVERFLOW);
  EXPECT_EQ(flags_of({0, 0, 0, 200}, 10, 210), 0);
}

TENSORSAN_FOR_EACH_ISA(IntegerTest);

}  // namespace
}  // namespace tensorsan::kernels
