#include <array>

#include "ops/families.h"
#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"
#include "ops/window.h"

// Operators that read or write an image at computed places.
namespace tensorsan {
namespace {

enum class Interpolation : uint8_t { kLinear, kNearest, kCubic };
enum class Padding : uint8_t { kZeros, kBorder, kReflection };

Shape SpatialOf(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }
Dims SpatialOf(const Dims& dims) { return {dims.begin() + 2, dims.end()}; }

// Interpolates the planes of an image at one point, which is given an axis at a time, in pixels.
class Sampler {
 public:
  Sampler(Interpolation mode, Padding padding, bool align_corners)
      : mode_(mode), padding_(padding), align_corners_(align_corners) {}

  void Start() {
    terms_.assign(1, {0, 1});
    unknown_ = 0;
  }

  void AddAxis(double x, int64_t size) {
    if (std::isnan(x) || (std::isinf(x) && padding_ == Padding::kReflection)) {
      unknown_ = x * 0;
      x = 0;
    }
    constexpr double kFarAway = 0x1p52;
    x = std::clamp(x, -kFarAway, kFarAway);
    const auto below = static_cast<int64_t>(std::floor(x));
    const double t = x - std::floor(x);
    along_.clear();
    if (mode_ == Interpolation::kNearest) {
      AddPixel(static_cast<int64_t>(std::nearbyint(x)), 1.0, size);
    } else if (mode_ == Interpolation::kLinear) {
      AddPixel(below, 1 - t, size);
      AddPixel(below + 1, t, size);
    } else {
      for (int i = -1; i <= 2; ++i) AddPixel(below + i, Cubic(std::fabs(t - i)), size);
    }
    next_.clear();
    for (const Term& outer : terms_) {
      for (const Term& inner : along_)
        next_.push_back({outer.position * size + inner.position, outer.weight * inner.weight});
    }
    terms_.swap(next_);
  }

  double Read(std::span<const double> image, int64_t plane_start) const {
    double sum = unknown_;
    for (const Term& term : terms_) sum += term.weight * image[plane_start + term.position];
    return sum;
  }

 private:
  struct Term {
    int64_t position;
    double weight;
  };

  static double Cubic(double distance) {
    constexpr double kA = -0.75;
    return distance <= 1 ? ((kA + 2) * distance - (kA + 3)) * distance * distance + 1
                         : kA * (((distance - 5) * distance + 8) * distance - 4);
  }

  void AddPixel(int64_t pixel, double weight, int64_t size) {
    if (size == 0 || weight == 0) return;
    if (padding_ == Padding::kBorder) pixel = std::clamp<int64_t>(pixel, 0, size - 1);
    if (padding_ == Padding::kReflection) {
      const int64_t period = align_corners_ ? std::max<int64_t>(2 * size - 2, 1) : 2 * size;
      pixel = (pixel % period + period) % period;
      if (pixel >= size) pixel = period - pixel - (align_corners_ ? 0 : 1);
    }
    if (pixel < 0 || pixel >= size) return;
    // Merging repeats keeps the terms fewer than the pixels, whatever the rank.
    const auto same = std::ranges::find(along_, pixel, &Term::position);
    (same != along_.end() ? *same : along_.emplace_back(Term{pixel, 0})).weight += weight;
  }

  Interpolation mode_;
  Padding padding_;
  bool align_corners_;
  double unknown_ = 0;  // NaN if the point is.
  std::vector<Term> terms_;
  std::vector<Term> along_;
  std::vector<Term> next_;
};

// GridSample(image, grid). A point's coordinates run from -1 to 1, and start with the last axis.
struct GridSample {
  static constexpr OpInfo kInfo{.name = "GridSample", .min_operands = 2, .max_operands = 2};
  bool align_corners = false;
  Interpolation mode = Interpolation::kLinear;
  Padding padding_mode = Padding::kZeros;

  void Describe(AttributeVisitor& attributes) {
    attributes("align_corners", align_corners);
    attributes.Choice("mode", mode, {"linear", "nearest", "cubic"});
    attributes.Choice("padding_mode", padding_mode, {"zeros", "border", "reflection"});
  }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kNumbers, "the image");
    RequireElement(in[1], Accepts::kFloats, "the grid");
    RequireRankAtLeast(in[0], 3, "the image");
    RequireRank(in[1], in[0].rank(), "the grid");
    Dims dims = in[1].dims();
    dims.front() = in[0].dim(0);
    dims.back() = in[0].rank() - 2;
    RequireShape(in[1], dims, "the grid");
    dims.pop_back();
    dims.insert(dims.begin() + 1, in[0].dim(1));
    return {in[0].element, dims};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const Shape sizes = SpatialOf(in[0].shape());
    const int64_t rank = std::ssize(sizes);
    const ImageLayout from(in[0].shape(), false);
    const ImageLayout to(out.shape(), false);
    const Wide image(in[0]);
    const Wide grid(in[1]);
    const Scratch y(out.shape());
    Sampler sampler(mode, padding_mode, align_corners);
    for (int64_t n = 0; n < to.batch; ++n) {
      for (int64_t point = 0; point < to.positions; ++point) {
        sampler.Start();
        for (int64_t axis = 0; axis < rank; ++axis) {
          const double share = (grid[(n * to.positions + point + 1) * rank - 1 - axis] + 1) / 2;
          const auto size = static_cast<double>(sizes[axis]);
          sampler.AddAxis(align_corners ? share * (size - 1) : share * size - 0.5, sizes[axis]);
        }
        for (int64_t c = 0; c < to.channels; ++c)
          y[to.At(n, c, point)] = sampler.Read(image, from.At(n, c, 0));
      }
    }
    y.RoundInto(out);
  }
};

// AffineGrid(matrices, image shape).
struct AffineGrid {
  static constexpr OpInfo kInfo{
      .name = "AffineGrid", .min_operands = 2, .max_operands = 2, .shape_operands = {1}};
  bool align_corners = false;
  void Describe(AttributeVisitor& attributes) { attributes("align_corners", align_corners); }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kFloats, "the matrices");
    const std::optional<Dims> size = IntegerList(in[1], "the size");
    if (!size) return {in[0].element};
    const int64_t rank = std::ssize(*size) - 2;
    if (rank != 2 && rank != 3)
      Fail(ErrorKind::kShape, "the size must have 4 or 5 values, not {}", size->size());
    RequireShape(in[0], {size->front(), rank, rank + 1}, "the matrices");
    Dims dims = {in[0].dim(0)};
    for (const Dim& extent : SpatialOf(*size)) dims.push_back(AsSize(extent, "the size"));
    dims.emplace_back(rank);
    return {in[0].element, dims};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    const int64_t rank = out.shape().back();
    const Wide matrices(in[0]);
    const Scratch y(out.shape());
    const Shape points(out.shape().begin(), out.shape().end() - 1);
    Odometer point(points, Shape(points.size()));
    for (int64_t at = 0; at < out.size(); point.Advance()) {
      std::array<double, 4> place = {1, 1, 1, 1};
      for (int64_t i = 0; i < rank; ++i) {
        const auto pixel = static_cast<double>(point.index()[rank - i]);
        const auto size = static_cast<double>(points[rank - i]);
        place[i] = (align_corners ? 2 * pixel / std::max(size - 1, 1.0) : (2 * pixel + 1) / size) - 1;
      }
      for (int64_t row = 0; row < rank; ++row)
        y[at++] = Dot(&matrices[(point.index()[0] * rank + row) * (rank + 1)], place.data(), rank + 1);
    }
    y.RoundInto(out);
  }
};

// Those of a convolution's attributes that these operators have.
void DescribeWindow(AttributeVisitor& attributes, WindowAttributes& window) {
  window.Describe(attributes);
  Require(window.auto_pad == AutoPad::kNotSet && !window.channels_last, "it takes only explicit 'pads'");
}

// DeformConv(image, weights, offsets, bias?, mask?).
struct DeformConv {
  static constexpr OpInfo kInfo{.name = "DeformConv", .min_operands = 3, .max_operands = 5};
  WindowAttributes window;
  int64_t group = 1;
  int64_t offset_group = 1;

  void Describe(AttributeVisitor& attributes) {
    DescribeWindow(attributes, window);
    attributes("group", group);
    attributes("offset_group", offset_group);
    Require(group > 0 && offset_group > 0, "the attributes 'group' and 'offset_group' must be positive");
  }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kFloats, "the image");
    for (const TensorType& operand : in) RequireSameElement(in[0], operand);
    RequireRankAtLeast(in[0], 3, "the image");
    RequireRank(in[1], in[0].rank(), "the weights");
    const Dim &channels = in[0].dim(1), &filters = in[1].dim(0);
    const auto splits = [](const Dim& size, int64_t parts) {
      return !size.is_constant() || size.constant() % parts == 0;
    };
    if (Conflict(in[1].dim(1) * group, channels) || !splits(channels, group) || !splits(filters, group) ||
        !splits(channels, offset_group)) {
      Fail(ErrorKind::kShape, "the weights {} do not fit the image {} with group = {} and offset_group = {}",
           ToString(in[1].dims()), ToString(in[0].dims()), group, offset_group);
    }
    const Dims kernel = SpatialOf(in[1].dims());
    const Dims spatial = window.Slide(SpatialOf(in[0].dims()), kernel, false);
    const auto with_channels = [&](const Dim& count) {
      return ImageDims{in[0].dim(0), count, spatial}.InLayout(false);
    };
    for (size_t i = 0; i < kernel.size(); ++i) {
      if (kernel[i] == 0 || (!window.kernel_shape.empty() && Conflict(kernel[i], window.kernel_shape[i])))
        Fail(ErrorKind::kShape, "the kernel {} is empty, or differs from 'kernel_shape'", ToString(kernel));
    }
    RequireShape(in[2], with_channels(Product(kernel) * offset_group * std::ssize(kernel)), "the offsets");
    RequireShape(in[3], {filters}, "the bias");
    RequireShape(in[4], with_channels(Product(kernel) * offset_group), "the mask");
    return {in[0].element, with_channels(filters)};
  }

  double Flops(Types in, const TensorType& out) const {
    return 2 * CountOf(out) * CountOf(in[1]) / std::max(static_cast<double>(in[1].dim(0).constant()), 1.0);
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const Shape kernel = SpatialOf(in[1].shape());
    const SpatialAxes axes = window.SlideOver(in[0].shape(), kernel, false);
    const int64_t rank = std::ssize(axes), taps = ElementCount(kernel);
    const ImageLayout from(in[0].shape(), false), to(out.shape(), false);
    const int64_t shared = from.channels / offset_group, depth = from.channels / group * taps;
    const Wide image(in[0]), weights(in[1]), offsets(in[2]), bias(in[3]), mask(in[4]);
    const Scratch y(out.shape());
    const Scratch column({from.channels, taps});
    Sampler sampler(Interpolation::kLinear, Padding::kZeros, false);
    Odometer place(SpatialOf(out.shape()), Shape(rank)), tap(kernel, Shape(rank));
    for (int64_t n = 0; n < to.batch; ++n) {
      for (int64_t position = 0; position < to.positions; ++position, place.Advance()) {
        for (int64_t i = 0; i < offset_group * taps; ++i, tap.Advance()) {
          const int64_t plane = n * offset_group * taps + i;
          sampler.Start();
          for (int64_t a = 0; a < rank; ++a) {
            const int64_t pixel =
                place.index()[a] * axes[a].stride + tap.index()[a] * axes[a].dilation - axes[a].pad_before;
            sampler.AddAxis(
                static_cast<double>(pixel) + offsets[(plane * rank + a) * to.positions + position],
                axes[a].input);
          }
          const double factor = in[4] ? mask[plane * to.positions + position] : 1;
          for (int64_t c = i / taps * shared; c < (i / taps + 1) * shared; ++c)
            column[c * taps + i % taps] = factor * sampler.Read(image, from.At(n, c, 0));
        }
        for (int64_t f = 0; f < to.channels; ++f) {
          const double* own = column.data() + f / (to.channels / group) * depth;
          y[to.At(n, f, position)] = Dot(weights.data() + f * depth, own, depth) + (in[3] ? bias[f] : 0);
        }
      }
    }
    y.RoundInto(out);
  }
};

// Col2Im(columns, image sizes, block sizes) adds each block back where a convolution would have read it.
struct Col2Im {
  static constexpr OpInfo kInfo{
      .name = "Col2Im", .min_operands = 3, .max_operands = 3, .shape_operands = {1, 2}};
  WindowAttributes window;

  void Describe(AttributeVisitor& attributes) {
    DescribeWindow(attributes, window);
    Require(window.kernel_shape.empty(), "the attribute 'kernel_shape' is not known");
  }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kNumbers, "the columns");
    RequireRank(in[0], 3, "the columns");
    const std::optional<Dims> image = IntegerList(in[1], "the image's sizes");
    const std::optional<Dims> block = IntegerList(in[2], "the block's sizes");
    if (!image || !block) return {in[0].element};
    const auto is_empty = [](const Dim& size) { return IsNegative(size - 1); };
    if (image->size() != block->size() || image->empty() || std::ranges::any_of(*block, is_empty)) {
      Fail(ErrorKind::kShape, "the block {} must have a positive size for each of the image's {}",
           ToString(*block), ToString(*image));
    }
    for (const Dim& size : *image) AsSize(size, "the image's sizes");
    const Dim channels = FloorDiv(in[0].dim(1), Product(*block));
    const Dim blocks = Product(window.Slide(*image, *block, false));
    if (!blocks.is_constant() && in[1].constant && in[2].constant)
      Fail(ErrorKind::kLimit, "the image is too large");
    RequireShape(in[0], {in[0].dim(0), channels * Product(*block), blocks}, "the columns");
    return {in[0].element, ImageDims{in[0].dim(0), channels, *image}.InLayout(false)};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const Shape block = in[2].Integers();
    const SpatialAxes axes = window.SlideOver(out.shape(), block, false);
    const ImageLayout to(out.shape(), false);
    const int64_t blocks = in[0].shape()[2], block_size = ElementCount(block);
    WithWideType(out.element(), [&]<typename T>(T) {
      const Wide<T> x(in[0]);
      const Scratch<T> y(out.shape());
      std::vector<Tap> taps;
      for (int64_t b = 0; b < blocks; ++b) {
        FindTaps(axes, b, taps);
        for (int64_t plane = 0; plane < to.batch * to.channels; ++plane) {
          for (const Tap& tap : taps) {
            T& sum = y[plane * to.positions + tap.position];
            sum = Plus(sum, x[(plane * block_size + tap.index) * blocks + b]);
          }
        }
      }
      y.RoundInto(out);
    });
  }
};

// MaxUnpool(data, positions, shape?). A position is row-major in the whole result.
struct MaxUnpool {
  static constexpr OpInfo kInfo{.name = "MaxUnpool",
                                .min_operands = 2,
                                .max_operands = 3,
                                .flow = Flow::kMove,
                                .shape_operands = {2},
                                .index_operands = {1}};
  WindowAttributes window;

  void Describe(AttributeVisitor& attributes) {
    DescribeWindow(attributes, window);
    Require(window.dilations.empty(), "the attribute 'dilations' is not known");
    Require(!window.kernel_shape.empty() || !attributes.reading(), "the attribute 'kernel_shape' is missing");
  }

  TensorType Infer(Types in) const {
    RequireRank(in[0], std::ssize(window.kernel_shape) + 2, "the data");
    window.CheckRank(window.kernel_shape.size());
    RequireElement(in[1], Accepts::kIntegers, "the indices");
    RequireShape(in[1], in[0].dims(), "the indices");
    RequireShape(in[2], {in[0].rank()}, "the result's shape");
    Dims dims = in[0].dims();
    for (size_t i = 0; i < window.kernel_shape.size(); ++i) {
      const SpatialAxis axis = window.Stated(i);
      dims[i + 2] =
          (dims[i + 2] - 1) * axis.stride + window.kernel_shape[i] - axis.pad_before - axis.pad_after;
    }
    if (in[2]) dims = IntegerList(in[2], "the result's shape").value_or(UnknownDims(in[0].rank()));
    for (const Dim& size : dims) AsSize(size, in[2] ? "the result's shape" : "the padding");
    return {in[0].element, dims};
  }

  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
    const Tensor x = Convert(in[0], out.element());
    const std::vector<int64_t> positions = in[1].Integers();
    for (int64_t i = 0; i < x.size(); ++i) {
      if (positions[i] >= 0 && positions[i] < out.size()) {
        CopyElements(x, i, out, positions[i], 1);
      } else {
        faults.OutOfBounds({.operand = 1, .element = i, .value = positions[i], .extent = out.size()});
      }
    }
  }
};

}  // namespace

void AddSamplingOps(OpList& list) { list.Add<AffineGrid, Col2Im, DeformConv, GridSample, MaxUnpool>(); }

}  // namespace tensorsan
