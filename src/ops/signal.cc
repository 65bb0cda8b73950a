#include <bit>
#include <complex>
#include <numbers>

#include "base/memory.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "ops/wide.h"

// Fourier transforms. A signal's last axis holds the real part and, if it has size 2, the imaginary one.
namespace tensorsan {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

// The forward transform of one length. A length that is no power of two becomes a convolution with a chirp
// (Bluestein's method).
class Fourier {
 public:
  explicit Fourier(int64_t length) : length_(length) {
    constexpr int64_t kBytesPerPoint = 12 * sizeof(Complex);
    RequireMemory(std::min(length, INT64_MAX / kBytesPerPoint) * kBytesPerPoint);
    const auto size = static_cast<uint64_t>(length);
    padded_ = static_cast<int64_t>(std::has_single_bit(size) ? size : std::bit_ceil(2 * size));
    for (int64_t i = 0; i < padded_ / 2; ++i) roots_.push_back(Turn(i, padded_));
    if (padded_ == length) return;
    filter_.resize(padded_);
    for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i + 1) % (2 * length), ++i) {
      chirp_.push_back(Turn(square, 2 * length));
      filter_[i] = filter_[(padded_ - i) % padded_] = std::conj(chirp_[i]);
    }
    Butterflies(filter_);
  }

  // Pads `x` with zeros to the length.
  void Transform(Signal& x) const {
    x.resize(padded_);
    if (chirp_.empty()) return Butterflies(x);
    for (int64_t i = 0; i < length_; ++i) x[i] *= chirp_[i];
    Butterflies(x);
    for (int64_t i = 0; i < padded_; ++i) x[i] = std::conj(x[i] * filter_[i]);
    Butterflies(x);
    x.resize(length_);
    for (int64_t i = 0; i < length_; ++i) x[i] = std::conj(x[i]) * chirp_[i] / static_cast<double>(padded_);
  }

 private:
  static Complex Turn(int64_t part, int64_t whole) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole));
  }

  void Butterflies(Signal& x) const {
    for (int64_t i = 1, reversed = 0; i < padded_; ++i) {
      int64_t bit = padded_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed ^= bit;
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (int64_t half = 1; half < padded_; half *= 2) {
      const int64_t step = padded_ / (2 * half);
      for (int64_t first = 0; first < padded_; first += 2 * half) {
        for (int64_t i = 0; i < half; ++i) {
          const Complex odd = x[first + half + i] * roots_[i * step];
          x[first + half + i] = x[first + i] - odd;
          x[first + i] += odd;
        }
      }
    }
  }

  int64_t length_;
  int64_t padded_;
  Signal roots_;
  Signal chirp_;
  Signal filter_;
};

Complex PointAt(std::span<const double> values, int64_t point, int64_t parts) {
  return {values[point * parts], parts == 2 ? values[point * parts + 1] : 0};
}

void RequireSignal(const TensorType& signal, bool must_be_real) {
  RequireElement(signal, Accepts::kFloats, "the signal");
  RequireRankAtLeast(signal, 2, "the signal");
  if (!Conflict(signal.dim(-1), 1) || (!must_be_real && !Conflict(signal.dim(-1), 2))) return;
  Fail(ErrorKind::kShape, "the last axis of the signal {} must have size {}", ToString(signal.dims()),
       must_be_real ? "1, since a one-sided transform takes real values" : "1 or 2");
}

Dim Positive(const Dim& size, std::string_view role) {
  if (IsNegative(size - 1)) Fail(ErrorKind::kShape, "{} must be positive, not {}", role, size.ToString());
  return size;
}

// DFT(signal, length?, axis?).
struct Dft {
  static constexpr OpInfo kInfo{.name = "DFT", .max_operands = 3, .shape_operands = {1, 2}};
  bool inverse = false;
  bool onesided = false;

  void Describe(AttributeVisitor& attributes) {
    attributes("inverse", inverse);
    attributes("onesided", onesided);
  }

  Dim Length(Types in, int64_t axis) const {
    if (in[1]) return IntegerScalar(in[1], "the length");
    return inverse && onesided ? (in[0].dim(axis) - 1) * 2 : in[0].dim(axis);
  }

  TensorType Infer(Types in) const {
    RequireSignal(in[0], onesided && !inverse);
    const Dim stated = in[2] ? IntegerScalar(in[2], "the axis") : -2;
    Dims dims = stated.is_constant() ? in[0].dims() : UnknownDims(in[0].rank());
    dims.back() = inverse && onesided ? 1 : 2;
    if (!stated.is_constant()) return {in[0].element, dims};
    const int64_t axis = NormalizeAxis(stated.constant(), in[0].rank());
    if (axis == in[0].rank() - 1)
      Fail(ErrorKind::kShape, "the last axis holds the parts of each number, and cannot be transformed");
    const Dim length = Positive(Length(in, axis), "the length");
    dims[axis] = onesided && !inverse ? FloorDiv(length, 2) + 1 : length;
    return {in[0].element, dims};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const int64_t axis = NormalizeAxis(in[2] ? in[2].IntegerAt(0) : -2, out.rank());
    const int64_t length = Length(ConstantTypes(in), axis).constant();
    const int64_t parts = out.shape().back();
    const AxisSplit to = SplitAround(Shape(out.shape().begin(), out.shape().end() - 1), axis);
    const int64_t extent = in[0].shape()[axis];
    const int64_t taken = std::min(extent, inverse && onesided ? length / 2 + 1 : length);
    const Fourier fourier(length);
    const Wide x(in[0]);
    const Scratch y(out.shape());
    Signal lane;
    for (int64_t outer = 0; outer < to.outer; ++outer) {
      for (int64_t inner = 0; inner < to.inner; ++inner) {
        lane.assign(length, 0);
        for (int64_t i = 0; i < taken; ++i) {
          const Complex point = PointAt(x, (outer * extent + i) * to.inner + inner, in[0].shape().back());
          if (inverse && onesided && i > 0) lane[length - i] = point;
          lane[i] = inverse ? std::conj(point) : point;
        }
        fourier.Transform(lane);
        for (int64_t i = 0; i < to.extent; ++i) {
          const Complex point = inverse ? std::conj(lane[i]) / static_cast<double>(length) : lane[i];
          const int64_t at = ((outer * to.extent + i) * to.inner + inner) * parts;
          y[at] = point.real();
          if (parts == 2) y[at + 1] = point.imag();
        }
      }
    }
    y.RoundInto(out);
  }
};

// STFT(signal, step, window?, frame length?). A real signal may lack its last axis, as PyTorch exports it.
struct Stft {
  static constexpr OpInfo kInfo{
      .name = "STFT", .min_operands = 2, .max_operands = 4, .shape_operands = {1, 3}};
  bool onesided = true;
  void Describe(AttributeVisitor& attributes) { attributes("onesided", onesided); }

  static Dim FrameLength(Types in) {
    return in[3] ? IntegerScalar(in[3], "the frame length") : in[2] ? in[2].dim(0) : in[0].dim(1);
  }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kFloats, "the signal");
    if (in[0].rank() != 2) {
      RequireRank(in[0], 3, "the signal");
      RequireSignal(in[0], onesided);
    }
    RequireSameElement(in[0], in[2]);
    RequireRank(in[2], 1, "the window");
    const Dim length = Positive(FrameLength(in), "the frame length");
    RequireShape(in[2], {length}, "the window");
    if (IsNegative(in[0].dim(1) - length)) {
      Fail(ErrorKind::kShape, "a frame of {} does not fit in a signal of {}", length.ToString(),
           in[0].dim(1).ToString());
    }
    const Dim frames =
        FloorDiv(in[0].dim(1) - length, Positive(IntegerScalar(in[1], "the step"), "the step")) + 1;
    return {in[0].element, Dims{in[0].dim(0), frames, onesided ? FloorDiv(length, 2) + 1 : length, 2}};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const int64_t length = FrameLength(ConstantTypes(in)).constant();
    const int64_t step = in[1].IntegerAt(0);
    const int64_t parts = in[0].rank() == 2 ? 1 : in[0].shape()[2];
    const Fourier fourier(length);
    const Wide x(in[0]);
    const Wide window(in[2]);
    const Scratch y(out.shape());
    Signal frame;
    for (int64_t at = 0, batch = 0; batch < out.shape()[0]; ++batch) {
      for (int64_t f = 0; f < out.shape()[1]; ++f) {
        frame.resize(length);
        for (int64_t i = 0; i < length; ++i)
          frame[i] = PointAt(x, batch * in[0].shape()[1] + f * step + i, parts) * (in[2] ? window[i] : 1);
        fourier.Transform(frame);
        for (int64_t bin = 0; bin < out.shape()[2]; ++bin) {
          y[at++] = frame[bin].real();
          y[at++] = frame[bin].imag();
        }
      }
    }
    y.RoundInto(out);
  }
};

// MelWeightMatrix(bands, DFT length, sample rate, lowest frequency, highest frequency).
struct MelWeightMatrix {
  static constexpr OpInfo kInfo{
      .name = "MelWeightMatrix", .min_operands = 5, .max_operands = 5, .shape_operands = {0, 1}};
  ElementType output_datatype = ElementType::kF32;
  void Describe(AttributeVisitor& attributes) { attributes("output_datatype", output_datatype); }

  TensorType Infer(Types in) const {
    Positive(IntegerScalar(in[2], "the sample rate"), "the sample rate");
    for (const size_t i : {3, 4}) {
      RequireElement(in[i], Accepts::kFloats, "a frequency");
      RequireOneElement(in[i], "a frequency");
    }
    const Dim length = Positive(IntegerScalar(in[1], "the length"), "the length");
    const Dim bands = AsSize(IntegerScalar(in[0], "the number of bands"), "the number of bands");
    TensorType type{output_datatype, Dims{FloorDiv(length, 2) + 1, bands}};
    RequireElement(type, Accepts::kNumbers, "the result");
    return type;
  }

  void Evaluate(Tensors in, Tensor& out) const {
    const int64_t bins = out.shape()[0];
    const int64_t bands = out.shape()[1];
    const double low = std::log1p(in[3].FloatAt(0) / 700);
    const double step = (std::log1p(in[4].FloatAt(0) / 700) - low) / static_cast<double>(bands + 2);
    const Scratch y(out.shape());
    const auto edge = [&](int64_t i) {
      const double hertz = 700 * std::expm1(low + step * static_cast<double>(i));
      const double bin = std::floor((in[1].FloatAt(0) + 1) * hertz / in[2].FloatAt(0));
      Require(bin >= 0 && bin < static_cast<double>(bins), "the frequency {:g} is outside the spectrum",
              hertz);
      return static_cast<int64_t>(bin);
    };
    for (int64_t band = 0; band < bands && std::isfinite(step); ++band) {
      const int64_t centre = edge(band + 1);
      y[centre * bands + band] = 1;
      for (const int64_t foot : {edge(band), edge(band + 2)}) {
        for (int64_t bin = std::min(foot, centre) + 1; bin < std::max(foot, centre); ++bin)
          y[bin * bands + band] = static_cast<double>(bin - foot) / static_cast<double>(centre - foot);
      }
    }
    if (!std::isfinite(step)) std::ranges::fill(y, step * 0);
    y.RoundInto(out);
  }
};

}  // namespace

void AddSignalOps(OpList& list) { list.Add<Dft, Stft, MelWeightMatrix>(); }

}  // namespace tensorsan
