#pragma once

#include "ops/registry.h"

// Cutting a tensor's edges off, and adding to them.
namespace tensorsan {

struct SliceAxis {
  int64_t start = 0;
  int64_t step = 1;  // It is 1 wherever count <= 1.
  int64_t count = 0;
};

// Slice(data, starts, ends, axes?, steps?).
struct Slice {
  static constexpr OpInfo kInfo{.name = "Slice",
                                .min_operands = 3,
                                .max_operands = 5,
                                .flow = Flow::kMove,
                                .shape_operands = {1, 2, 3, 4}};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;

  // One for each axis of the data, whose shape must be static. The other operands' values must be known.
  static std::vector<SliceAxis> Resolve(Types in);
};

struct PadAxis {
  int64_t before = 0;  // A negative amount crops, and cropping comes first.
  int64_t after = 0;
};

// Pad(data, pads, constant_value?, axes?).
struct Pad {
  static constexpr OpInfo kInfo{
      .name = "Pad", .min_operands = 2, .max_operands = 4, .flow = Flow::kMove, .shape_operands = {1, 3}};
  enum class Mode : uint8_t { kConstant, kReflect, kEdge, kWrap };
  Mode mode = Mode::kConstant;
  void Describe(AttributeVisitor& attributes) {
    attributes.Choice("mode", mode, {"constant", "reflect", "edge", "wrap"});
  }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;

  // One for each axis of the data. The values of `pads` and `axes` must be known.
  static std::vector<PadAxis> Resolve(Types in);

  // The position that each result position copies along one axis, or -1 for the constant.
  std::vector<int64_t> Sources(int64_t extent, const PadAxis& amounts) const;
};

void AddSlicingOps(OpList& list);

}  // namespace tensorsan
