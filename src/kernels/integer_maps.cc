#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/integer_tail.h"

// The kernels on codes that have no weights.
namespace tensorsan::kernels {
namespace {

class CodedElementwise final : public Kernel {
 public:
  CodedElementwise(Isa isa, const Extents& shape, const CodedEpilogue& epilogue)
      : tail_(isa, epilogue, shape, /*has_product=*/false) {}

  std::string_view name() const override { return "int8-elementwise"; }

  void Run(const Call& call) const override {
    const int64_t columns = tail_.columns();
    if (columns == 0) return;
    const int64_t width = std::min(columns, Program::kTileElements);
    const int64_t height = Program::kTileElements / width;
    const int64_t pieces = CeilDivide(columns, width);
    const double cycles = static_cast<double>(height * width) * tail_.cycles_per_element();
    IntegerTail::Notes notes;
    ForRanges(call.workers, CeilDivide(tail_.rows(), height) * pieces, cycles,
              [&](Range range, std::byte* scratch) {
                for (int64_t tile = range.begin; tile < range.end; ++tile) {
                  const int64_t row = tile / pieces * height;
                  const int64_t column = tile % pieces * width;
                  tail_.Apply(call, {row, std::min(row + height, tail_.rows())},
                              {column, std::min(column + width, columns)}, width, scratch, notes);
                }
              });
    tail_.Finish(call, notes);
  }

 private:
  IntegerTail tail_;
};

class DynamicEncoding final : public Kernel {
 public:
  DynamicEncoding(Isa isa, int64_t count) : loops_(IntegerLoopsFor(isa)), count_(count) {}

  std::string_view name() const override { return "int8-dynamic"; }

  void Run(const Call& call) const override {
    const float* x = FloatInput(call, 0);
    auto* codes = static_cast<uint8_t*>(call.outputs[0]);
    const Coding coding = CodingOf(call);
    *static_cast<float*>(call.outputs[1]) = coding.scale;
    *static_cast<uint8_t*>(call.outputs[2]) = coding.zero;
    if (!std::isfinite(coding.scale)) {
      std::memset(codes, 0, count_);  // The scale carries the fault on.
      return;
    }
    if (coding.scale < kLeastScale || coding.scale > kLargestScale) {
      for (int64_t i = 0; i < count_; ++i)
        codes[i] = static_cast<uint8_t>(
            std::clamp<float>(std::nearbyint(x[i] / coding.scale) + coding.zero, 0, 255));
    } else {
      const Encoding encoding = EncodingOf(coding);
      ForRanges(call.workers, count_, kCyclesPerValue, [&](Range range, std::byte*) {
        loops_.encode(encoding, {1, range.size(), 0, 0}, x + range.begin, codes + range.begin);
      });
    }
    ScreenCollapse(codes, count_, coding.zero, x);
  }

 private:
  static constexpr double kCyclesPerValue = 0.4;

  Coding CodingOf(const Call& call) const {
    constexpr int64_t kMostParts = 64;
    std::array<Extremes, kMostParts> parts;
    const int64_t count =
        std::min(kMostParts, TaskCount(call.workers, static_cast<double>(count_) * kCyclesPerValue));
    call.workers.For(count, [&](int64_t part, std::byte*) {
      const Range range = Share(count_, count, part);
      parts[part] = loops_.extremes(FloatInput(call, 0) + range.begin, range.size());
    });
    float least = 0;
    float most = 0;
    for (const Extremes& part : std::span(parts).first(count)) {
      if (part.has_nan) return {.scale = std::numeric_limits<float>::quiet_NaN()};
      least = std::min(least, part.least);
      most = std::max(most, part.most);
    }
    const float scale = (most - least) / 255;
    if (scale == 0 || !std::isfinite(scale)) return {.scale = scale == 0 ? 1 : scale};
    return {scale, static_cast<int32_t>(std::min(std::nearbyint(-least / scale), 255.0F))};
  }

  const IntegerLoops& loops_;
  int64_t count_;
};

class CodeMaxPool final : public Kernel {
 public:
  CodeMaxPool(Isa isa, const Window& window, int64_t channels, bool is_signed)
      : loops_(IntegerLoopsFor(isa)), window_(window), channels_(channels), flip_(FlipOf(is_signed)) {}

  std::string_view name() const override { return "int8-max-pool"; }

  void Run(const Call& call) const override {
    const auto& [batch, height, width] = window_;
    const auto cycles =
        static_cast<double>(width.output * height.kernel * width.kernel * (5 + CeilDivide(channels_, 32)));
    ForRanges(call.workers, batch * height.output, cycles, [&](Range lines, std::byte*) {
      for (int64_t line = lines.begin; line < lines.end; ++line) PoolLine(call, line);
    });
  }

 private:
  void PoolLine(const Call& call, int64_t line) const {
    const auto& [batch, height, width] = window_;
    uint8_t* output = static_cast<uint8_t*>(call.outputs[0]) + line * width.output * channels_;
    std::memset(output, flip_, width.output * channels_);  // The lowest code.
    for (int64_t down = 0; down < height.kernel; ++down) {
      const int64_t y = line % height.output * height.stride + down * height.dilation - height.pad_before;
      if (y < 0 || y >= height.input) continue;
      const uint8_t* input = static_cast<const uint8_t*>(call.inputs[0]) +
                             (line / height.output * height.input + y) * width.input * channels_;
      for (int64_t across = 0; across < width.kernel; ++across) {
        for (int64_t pixel = 0; pixel < width.output; ++pixel) {
          const int64_t x = pixel * width.stride + across * width.dilation - width.pad_before;
          if (x >= 0 && x < width.input)
            loops_.raise_codes(input + x * channels_, channels_, flip_, output + pixel * channels_);
        }
      }
    }
  }

  const IntegerLoops& loops_;
  Window window_;
  int64_t channels_;
  int32_t flip_;
};

}  // namespace

KernelPtr MakeCodedElementwise(Isa isa, const Extents& shape, const CodedEpilogue& epilogue) {
  return std::make_unique<CodedElementwise>(isa, shape, epilogue);
}

KernelPtr MakeDynamicEncoding(Isa isa, int64_t count) {
  return std::make_unique<DynamicEncoding>(isa, count);
}

KernelPtr MakeCodeMaxPool(Isa isa, const Window& window, int64_t channels, bool is_signed) {
  return std::make_unique<CodeMaxPool>(isa, window, channels, is_signed);
}

}  // namespace tensorsan::kernels
