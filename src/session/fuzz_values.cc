#include "session/fuzz_values.h"

#include <array>
#include <bit>
#include <cmath>

#include "tensor/convert.h"

namespace tensorsan {
namespace {

using Source = InputRange::Source;

bool IsLeftAlone(const InputRange& range) {
  return range.source == Source::kFixed || range.source == Source::kDefault;
}
bool IsDiscrete(const InputRange& range) { return !IsFloat(range.element) || range.source == Source::kMask; }

// A tensor under construction. Whatever is put into it ends up within the range.
class Canvas {
 public:
  Canvas(const Tensor& start, const InputRange& range)
      : range_(range), element_(start.element()), wide_(Convert(start, ElementType::kF64).Clone()) {}

  std::span<double> values() { return wide_.mutable_values<double>(); }

  Tensor Finish() {
    // The double nearest to the largest 64-bit integer lies beyond it.
    const double top = IsInteger(element_) ? std::min(range_.high, 0x1p63 - 1024) : range_.high;
    for (double& x : values()) {
      x = std::min(std::max(std::isnan(x)        ? 0
                            : IsDiscrete(range_) ? std::floor(x + 0.5)
                                                 : x,
                            range_.low),
                   top);
    }
    return Convert(wide_, element_);
  }

 private:
  const InputRange& range_;
  ElementType element_;
  Tensor wide_;
};

double Anywhere(const InputRange& range, FuzzRandom& random) {
  const double margin = IsDiscrete(range) ? 0.5 : 0;
  return std::lerp(range.low - margin, range.high + margin, random.Fraction());
}

double AnEnd(const InputRange& range, FuzzRandom& random) { return random.OneIn(2) ? range.low : range.high; }

// 2^-n, for n up to `most`.
double Shrinking(int64_t most, FuzzRandom& random) {
  return std::ldexp(1.0, -static_cast<int>(random.Below(most + 1)));
}

// Zeroes a stretch at one end of each line along the axis. A line keeps at least one element.
void PadLines(std::span<double> values, const AxisSplit& split, bool left, FuzzRandom& random) {
  for (int64_t line = 0; line < split.outer && split.extent > 1; ++line) {
    const int64_t count = 1 + random.Below(split.extent - 1);
    const int64_t first = line * split.extent + (left ? 0 : split.extent - count);
    std::ranges::fill(values.subspan(first * split.inner, count * split.inner), 0);
  }
}

enum class Pattern {
  kSample,
  kRandom,
  kLowest,
  kHighest,
  kZeros,
  kEnds,
  kRepeated,
  kSpike,
  kZeroRow,
  kLeftPadding,
  kRightPadding,
  kTiny,
  kMagnitudes
};
constexpr auto kPatternNames = std::to_array<std::string_view>(
    {"the sample's values", "random", "all lowest", "all highest", "all zero", "the ends of the range",
     "one value repeated", "one spike", "a row of zeros", "left padding", "right padding", "tiny",
     "all magnitudes"});

}  // namespace

bool CanVary(const InputRange& range) { return !IsLeftAlone(range) && range.low < range.high; }

Tensor Refitted(const Tensor& sample, const Shape& shape, const InputRange& range) {
  Tensor tensor = sample.shape() == shape ? sample : Tensor::Zeros(sample.element(), shape);
  if (sample.shape() != shape && sample.size() > 0) {
    const std::vector<int64_t> strides = Strides(sample.shape());
    for (int64_t i = 0; i < tensor.size(); ++i) {
      int64_t source = 0;
      for (int64_t axis = tensor.rank(), rest = i; axis-- > 0; rest /= shape[axis]) {
        source += rest % shape[axis] % sample.shape()[axis] * strides[axis];
      }
      CopyElements(sample, source, tensor, i, 1);
    }
  }
  return IsLeftAlone(range) ? tensor : Canvas(tensor, range).Finish();
}

DrawnValues DrawValues(const Tensor& sample, const InputRange& range, FuzzRandom& random) {
  using enum Pattern;
  if (!CanVary(range) || sample.size() == 0) return {sample, {}};
  const auto pattern = static_cast<Pattern>(
      random.Below(IsDiscrete(range) ? static_cast<int>(kTiny) : std::ssize(kPatternNames)));
  Canvas canvas(sample, range);
  const std::span<double> values = canvas.values();
  const auto draw = [&](auto next) { std::ranges::generate(values, next); };
  const AxisSplit lines =
      sample.rank() == 0 ? AxisSplit() : SplitAround(sample.shape(), sample.rank() > 1 ? 1 : 0);
  switch (pattern) {
    case kSample:
      break;
    case kRandom:
      draw([&] { return Anywhere(range, random); });
      break;
    case kLowest:
    case kHighest:
      std::ranges::fill(values, pattern == kLowest ? range.low : range.high);
      break;
    case kZeros:
    case kSpike:
      std::ranges::fill(values, 0);
      if (pattern == kSpike)
        values[random.Below(sample.size())] = -range.low > range.high ? range.low : range.high;
      break;
    case kEnds:
      draw([&] { return AnEnd(range, random); });
      break;
    case kRepeated:
      std::ranges::fill(values, Anywhere(range, random));
      break;
    case kZeroRow: {
      const int64_t length = sample.rank() == 0 ? 1 : sample.shape().back();
      std::ranges::fill(values.subspan(random.Below(sample.size() / length) * length, length), 0);
      break;
    }
    case kLeftPadding:
    case kRightPadding:
      if (range.source == Source::kMask) std::ranges::fill(values, 1);
      PadLines(values, lines, pattern == kLeftPadding, random);
      break;
    case kTiny: {
      // Where squares, and then the values themselves, leave float16 and float32.
      const double scale = random.Among(std::array{1e-3, 1e-4, 1e-6, 1e-8, 1e-20, 1e-25, 1e-39});
      const double reach = std::max(-range.low, range.high);
      draw([&] { return Anywhere(range, random) / reach * scale; });
      break;
    }
    case kMagnitudes:
      draw([&] {
        const double end = AnEnd(range, random);
        return end * Shrinking(24, random);
      });
      break;
  }
  return {canvas.Finish(), kPatternNames[static_cast<int>(pattern)]};
}

Tensor RandomValues(const Tensor& sample, const InputRange& range, FuzzRandom& random) {
  Canvas canvas(sample, range);
  std::ranges::generate(canvas.values(), [&] { return Anywhere(range, random); });
  return canvas.Finish();
}

Tensor WithoutFloat16Subnormals(const Tensor& tensor, const InputRange& range) {
  if (!tensor || !CanVary(range) || IsDiscrete(range)) return tensor;
  Canvas canvas(tensor, range);
  for (double& x : canvas.values()) x = std::fabs(x) < 0x1p-14 ? 0 : x;
  return canvas.Finish();
}

Tensor Mutated(const Tensor& tensor, const InputRange& range, FuzzRandom& random) {
  Canvas canvas(tensor, range);
  const std::span<double> values = canvas.values();
  const int64_t size = tensor.size();
  // Small steps polish, and large ones travel. Of two draws the smaller is taken, as small steps succeed more
  // often.
  const int64_t scales = std::bit_width(static_cast<uint64_t>(size));
  const int64_t scale = random.Below(scales);
  const int64_t count = int64_t{1} << std::min(scale, random.Below(scales));
  const int64_t first = random.Below(size);
  const int64_t stride = tensor.rank() > 1 && random.OneIn(4) ? tensor.shape().back() : 1;
  const bool scattered = random.OneIn(3);
  const int64_t move = random.Below(IsDiscrete(range) ? 4 : 7);
  const double copied = values[random.Below(size)];
  const double factor = random.Among(std::array{0.125, 0.5, 2.0, 8.0});
  const double reach = (range.high / 2 - range.low / 2) * Shrinking(12, random);
  const double nudge = reach * (2 * random.Fraction() - 1);
  for (int64_t i = 0; i < count; ++i) {
    double& x = values[scattered ? random.Below(size) : (first + i * stride) % size];
    if (move <= 1) x = x - range.low < range.high - x ? range.high : range.low;
    if (move == 2) x = range.source == Source::kTable ? Anywhere(range, random) : AnEnd(range, random);
    if (move == 3) x = IsDiscrete(range) && scattered ? Anywhere(range, random) : copied;
    if (move == 4) x *= factor;
    if (move >= 5) x += nudge;
  }
  return canvas.Finish();
}

}  // namespace tensorsan
