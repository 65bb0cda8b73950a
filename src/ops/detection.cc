#include <array>

#include "ops/families.h"
#include "ops/rules.h"
#include "ops/wide.h"

// The operators of object detectors, which work on boxes.
namespace tensorsan {
namespace {

void RequireImages(const TensorType& images, const TensorType& boxes, int64_t box_size) {
  RequireElement(images, Accepts::kFloats, "the images");
  RequireElement(boxes, Accepts::kFloats, "the boxes");
  RequireRank(images, 4, "the images");
  RequireRank(boxes, 2, "the boxes");
  RequireShape(boxes, {boxes.dim(0), box_size}, "the boxes");
}

// If a box is not finite, makes NaN of its part of the result.
bool Spoils(std::span<const double> box, std::span<double> result) {
  const auto bad = std::ranges::find_if_not(box, [](double x) { return std::isfinite(x); });
  if (bad != box.end()) std::ranges::fill(result, *bad * 0);
  return bad != box.end();
}

// RoiAlign(images, boxes, each box's image). A box is x1, y1, x2, y2.
struct RoiAlign {
  static constexpr OpInfo kInfo{
      .name = "RoiAlign", .min_operands = 3, .max_operands = 3, .index_operands = {2}};
  static constexpr int64_t kMostSamples = 1024;
  enum class Mode : uint8_t { kAverage, kMax } mode = Mode::kAverage;
  enum class Pixels : uint8_t { kHalf, kOutputHalf } pixels = Pixels::kHalf;
  int64_t output_height = 1;
  int64_t output_width = 1;
  int64_t sampling_ratio = 0;
  float spatial_scale = 1;

  void Describe(AttributeVisitor& attributes) {
    attributes.Choice("mode", mode, {"avg", "max"});
    attributes.Choice("coordinate_transformation_mode", pixels, {"half_pixel", "output_half_pixel"});
    attributes("output_height", output_height);
    attributes("output_width", output_width);
    attributes("sampling_ratio", sampling_ratio);
    attributes("spatial_scale", spatial_scale);
    Require(output_height > 0 && output_width > 0,
            "the attributes 'output_height' and 'output_width' must be positive");
    Require(sampling_ratio <= kMostSamples, "the attribute 'sampling_ratio' may be at most {}", kMostSamples);
  }

  TensorType Infer(Types in) const {
    RequireImages(in[0], in[1], 4);
    RequireElement(in[2], Accepts::kIntegers, "the batch indices");
    RequireShape(in[2], {in[1].dim(0)}, "the batch indices");
    return {in[0].element, Dims{in[1].dim(0), in[0].dim(1), output_height, output_width}};
  }

  struct Sample {
    int64_t low;
    int64_t high;
    double share;  // Of `high`.
  };

  // One bin along one axis. Samples outside the image read as zero, and are only counted.
  struct Bin {
    std::vector<Sample> inside;
    double count = 0;
  };

  std::vector<Bin> Bins(double start, double end, int64_t bin_count, int64_t size) const {
    const double extent = pixels == Pixels::kHalf ? end - start : std::max(end - start, 1.0);
    const double width = extent / static_cast<double>(bin_count);
    const double count = sampling_ratio > 0 ? static_cast<double>(sampling_ratio) : std::ceil(width);
    std::vector<Bin> bins(bin_count);
    for (int64_t b = 0; b < bin_count && count > 0 && size > 0; ++b) {
      bins[b].count = count;
      const double origin = start - (pixels == Pixels::kHalf ? 0.5 : 0) + static_cast<double>(b) * width;
      // Without a ratio, samples are over half a pixel apart, so few of a huge box's can be inside.
      const double first = sampling_ratio > 0 ? 0 : std::max(std::floor((-2 - origin) * count / width), 0.0);
      const int64_t most = sampling_ratio > 0 ? sampling_ratio : 2 * size + 8;
      for (int64_t i = 0; i < most && first + static_cast<double>(i) < count; ++i) {
        const double x = origin + (first + static_cast<double>(i) + 0.5) * width / count;
        if (!(x >= -1 && x <= static_cast<double>(size))) continue;
        const double clamped = std::clamp(x, 0.0, static_cast<double>(size - 1));
        const auto low = static_cast<int64_t>(clamped);
        bins[b].inside.push_back({low, std::min(low + 1, size - 1), clamped - static_cast<double>(low)});
      }
    }
    return bins;
  }

  // As ONNX defines it, the maximum is that of the weighted neighbours, not of the interpolated samples.
  double Pool(const double* plane, int64_t width, const Bin& rows, const Bin& columns) const {
    const double count = std::max(rows.count * columns.count, 1.0);
    const bool all_inside = static_cast<double>(rows.inside.size() * columns.inside.size()) == count;
    double result = mode == Mode::kMax && all_inside ? -INFINITY : 0;
    for (const Sample& y : rows.inside) {
      for (const Sample& x : columns.inside) {
        for (const double term : {(1 - y.share) * (1 - x.share) * plane[y.low * width + x.low],
                                  (1 - y.share) * x.share * plane[y.low * width + x.high],
                                  y.share * (1 - x.share) * plane[y.high * width + x.low],
                                  y.share * x.share * plane[y.high * width + x.high]}) {
          result = mode == Mode::kMax ? Larger(result, term) : result + term;
        }
      }
    }
    return mode == Mode::kMax ? result : result / count;
  }

  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
    if (out.size() == 0) return;
    const Shape& shape = in[0].shape();
    const Wide images(in[0]), boxes(in[1]);
    const Scratch y(out.shape());
    const int64_t per_box = out.size() / out.shape()[0];
    for (int64_t b = 0; b < out.shape()[0]; ++b) {
      const int64_t image = in[2].IntegerAt(b);
      if (image < 0 || image >= shape[0]) {
        faults.OutOfBounds({.operand = 2, .element = b, .value = image, .extent = shape[0]});
        continue;
      }
      std::array<double, 4> box{};
      for (int i = 0; i < 4; ++i) box[i] = boxes[4 * b + i] * spatial_scale;
      if (Spoils(box, y.subspan(b * per_box, per_box))) continue;
      const std::vector<Bin> rows = Bins(box[1], box[3], output_height, shape[2]);
      const std::vector<Bin> columns = Bins(box[0], box[2], output_width, shape[3]);
      for (int64_t at = b * per_box, c = 0; c < shape[1]; ++c) {
        const double* plane = images.data() + (image * shape[1] + c) * shape[2] * shape[3];
        for (const Bin& row : rows) {
          for (const Bin& column : columns) y[at++] = Pool(plane, shape[3], row, column);
        }
      }
    }
    y.RoundInto(out);
  }
};

// MaxRoiPool(images, boxes). A box is its image, x1, y1, x2, y2.
struct MaxRoiPool {
  static constexpr OpInfo kInfo{
      .name = "MaxRoiPool", .min_operands = 2, .max_operands = 2, .index_operands = {1}};
  std::vector<int64_t> pooled_shape = {1, 1};
  float spatial_scale = 1;

  void Describe(AttributeVisitor& attributes) {
    attributes.Required("pooled_shape", pooled_shape);
    attributes("spatial_scale", spatial_scale);
    Require(pooled_shape.size() == 2 && pooled_shape[0] > 0 && pooled_shape[1] > 0,
            "the attribute 'pooled_shape' must hold two positive sizes");
  }

  TensorType Infer(Types in) const {
    RequireImages(in[0], in[1], 5);
    return {in[0].element, Dims{in[1].dim(0), in[0].dim(1), pooled_shape[0], pooled_shape[1]}};
  }

  // The first pixel of a bin, and the one after its last. Like other runtimes, this computes in float32.
  std::array<int64_t, 2> Span(double from, double to, int64_t bin, int64_t bins, int64_t size) const {
    const auto scaled = [&](double x) {
      return std::round(static_cast<float>(std::clamp(x * spatial_scale, -1e18, 1e18)));
    };
    const float start = scaled(from);
    const float width = std::max(scaled(to) - start + 1, 1.0F) / static_cast<float>(bins);
    const auto pixel = [&](float x) { return std::clamp<int64_t>(static_cast<int64_t>(start + x), 0, size); };
    return {pixel(std::floor(static_cast<float>(bin) * width)),
            pixel(std::ceil(static_cast<float>(bin + 1) * width))};
  }

  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
    if (out.size() == 0) return;
    Require(std::isfinite(spatial_scale), "the attribute 'spatial_scale' must be finite");
    const Shape& shape = in[0].shape();
    const Wide images(in[0]), boxes(in[1]);
    const Scratch y(out.shape());
    const int64_t per_box = out.size() / out.shape()[0], bins = pooled_shape[0] * pooled_shape[1];
    for (int64_t b = 0; b < out.shape()[0]; ++b) {
      const std::span<const double> box = boxes.subspan(5 * b, 5);
      if (Spoils(box, y.subspan(b * per_box, per_box))) continue;
      const auto image = static_cast<int64_t>(std::clamp(box[0], -1e18, 1e18));
      if (image < 0 || image >= shape[0]) {
        faults.OutOfBounds({.operand = 1, .element = 5 * b, .value = image, .extent = shape[0]});
        continue;
      }
      for (int64_t i = 0; i < per_box; ++i) {
        const auto [top, bottom] =
            Span(box[2], box[4], i % bins / pooled_shape[1], pooled_shape[0], shape[2]);
        const auto [left, right] = Span(box[1], box[3], i % pooled_shape[1], pooled_shape[1], shape[3]);
        double& best = y[b * per_box + i] = top < bottom && left < right ? -INFINITY : 0;
        for (int64_t row = top; row < bottom; ++row) {
          for (int64_t column = left; column < right; ++column)
            best = Larger(best, images[((image * shape[1] + i / bins) * shape[2] + row) * shape[3] + column]);
        }
      }
    }
    y.RoundInto(out);
  }
};

// NonMaxSuppression(boxes, scores, most for each class?, overlap limit?, score limit?) gives rows of image,
// class and box.
struct NonMaxSuppression {
  static constexpr OpInfo kInfo{
      .name = "NonMaxSuppression", .min_operands = 2, .max_operands = 5, .shape_operands = {0, 1, 2, 3, 4}};
  bool center_point_box = false;
  void Describe(AttributeVisitor& attributes) { attributes("center_point_box", center_point_box); }

  // In float32, so that an overlap just at the limit falls as it does in other runtimes.
  struct Box {
    std::array<float, 2> low;
    std::array<float, 2> high;
    float Area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  };

  Box BoxAt(std::span<const float> all, int64_t position) const {
    Box box{};
    for (int axis = 0; axis < 2; ++axis) {
      const float a = all[4 * position + axis], b = all[4 * position + axis + 2];
      box.low[axis] = center_point_box ? a - b / 2 : Smaller(a, b);
      box.high[axis] = center_point_box ? a + b / 2 : Larger(a, b);
    }
    return box;
  }

  static bool Overlap(const Box& a, const Box& b, float limit) {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const float extent = Smaller(a.high[axis], b.high[axis]) - Larger(a.low[axis], b.low[axis]);
      if (!Below(0.0F, extent)) return false;
      shared *= extent;
    }
    return shared > 0 && Below(limit, shared / (a.Area() + b.Area() - shared));
  }

  std::vector<int64_t> Select(Tensors in) const {
    const int64_t most = in[2].size() > 0 ? in[2].IntegerAt(0) : 0;
    const auto overlap = static_cast<float>(in[3].size() > 0 ? in[3].FloatAt(0) : 0);
    const double least = in[4].size() > 0 ? in[4].FloatAt(0) : NAN;
    const int64_t classes = in[1].shape()[1], count = in[1].shape()[2];
    const Wide<float> boxes(in[0]);
    const Wide scores(in[1]);
    std::vector<int64_t> rows;
    for (int64_t first = 0; first < in[1].size(); first += count) {
      const int64_t image = first / count / classes;
      std::vector<int64_t> order;
      for (int64_t i = 0; i < count; ++i) {
        if (in[4].size() > 0 ? Below(least, scores[first + i]) : !std::isnan(scores[first + i]))
          order.push_back(i);
      }
      std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-scores[first + i], i); });
      std::vector<Box> kept;
      for (size_t i = 0; i < order.size() && std::ssize(kept) < most; ++i) {
        const Box box = BoxAt(boxes, image * count + order[i]);
        if (std::ranges::any_of(kept, [&](const Box& better) { return Overlap(better, box, overlap); }))
          continue;
        kept.push_back(box);
        rows.insert(rows.end(), {image, first / count % classes, order[i]});
      }
    }
    return rows;
  }

  TensorType Infer(Types in) const {
    for (const size_t i : {0, 1, 3, 4})
      RequireElement(in[i], Accepts::kFloats, "boxes, scores and thresholds");
    RequireElement(in[2], Accepts::kIntegers, "the number of boxes");
    RequireRank(in[1], 3, "the scores");
    RequireShape(in[0], {in[1].dim(0), in[1].dim(2), 4}, "the boxes");
    std::vector<Tensor> values;
    for (size_t i = 0; i < in.size(); ++i) {
      if (i >= 2 && in[i] && Conflict(Product(in[i].dims()), 0)) RequireOneElement(in[i], "a limit");
      if (!in[i] || in[i].constant) values.push_back(in[i].constant);
    }
    return {ElementType::kI64,
            Dims{values.size() == in.size() ? std::ssize(Select(values)) / 3 : Dim::Unknown(), 3}};
  }

  void Evaluate(Tensors in, Tensor& out) const { ConvertInto(Tensor::Vector(Select(in)), out); }
};

}  // namespace

void AddDetectionOps(OpList& list) { list.Add<MaxRoiPool, NonMaxSuppression, RoiAlign>(); }

}  // namespace tensorsan
