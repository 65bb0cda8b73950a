#pragma once

#include "base/function_ref.h"
#include "ops/registry.h"

namespace tensorsan {

// Resize(data, roi?, scales?, sizes?). An operand with no elements counts as omitted.
struct Resize {
  static constexpr OpInfo kInfo{.name = "Resize", .max_operands = 4, .shape_operands = {2, 3}};

  enum class Mode : uint8_t { kNearest, kLinear, kCubic };
  enum class NearestMode : uint8_t { kRoundPreferFloor, kRoundPreferCeil, kFloor, kCeil };
  enum class AspectPolicy : uint8_t { kStretch, kNotLarger, kNotSmaller };
  enum class Coordinates : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kTfHalfPixelForNn,
    kTfCropAndResize,  // The only one that reads `roi`.
  };

  Mode mode = Mode::kNearest;
  NearestMode nearest_mode = NearestMode::kRoundPreferFloor;
  Coordinates coordinate_transformation_mode = Coordinates::kHalfPixel;
  AspectPolicy keep_aspect_ratio_policy = AspectPolicy::kStretch;
  std::vector<int64_t> axes;  // Those that roi, scales and sizes speak of. If empty, all.
  bool antialias = false;
  bool exclude_outside = false;
  float cubic_coeff_a = -0.75F;
  float extrapolation_value = 0;

  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;

  // In nearest mode: for each axis of the data, the position that each result position copies, or -1 for the
  // extrapolation value. The data's shape must be static, and the operands that are read must be known.
  std::vector<std::vector<int64_t>> NearestSources(Types in) const;

  // These two ask the same of the operands.
  std::vector<int64_t> ChangedAxes(Types in) const;

  struct Contribution {
    int64_t position = 0;
    double weight = 0;
  };

  // Visits, for each result position along `axis`, the positions that it is a weighted sum of.
  void VisitFilters(Types in, int64_t axis, FunctionRef<void(std::span<const Contribution>)> visit) const;
};

void AddResizeOps(OpList& list);

}  // namespace tensorsan
