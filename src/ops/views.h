#pragma once

#include "ops/registry.h"

// Operators that touch no element.
namespace tensorsan {

struct Identity {
  static constexpr OpInfo kInfo{.name = "Identity", .flow = Flow::kView, .accepts_unranked = true};
  TensorType Infer(Types in) const { return {in[0].element, in[0].shape, in[0].contents}; }
};

// Reshape(data, shape).
struct Reshape {
  static constexpr OpInfo kInfo{.name = "Reshape",
                                .min_operands = 2,
                                .max_operands = 2,
                                .flow = Flow::kView,
                                .shape_operands = {1},
                                .accepts_unranked = true};
  bool allowzero = false;
  void Describe(AttributeVisitor& attributes) { attributes("allowzero", allowzero); }
  TensorType Infer(Types in) const;
};

struct Flatten {
  static constexpr OpInfo kInfo{.name = "Flatten", .flow = Flow::kView};
  int64_t axis = 1;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }
  TensorType Infer(Types in) const;
};

// Squeeze(data, axes?).
struct Squeeze {
  static constexpr OpInfo kInfo{
      .name = "Squeeze", .max_operands = 2, .flow = Flow::kView, .shape_operands = {1}};
  TensorType Infer(Types in) const;
};

// Unsqueeze(data, axes).
struct Unsqueeze {
  static constexpr OpInfo kInfo{
      .name = "Unsqueeze", .min_operands = 2, .max_operands = 2, .flow = Flow::kView, .shape_operands = {1}};
  TensorType Infer(Types in) const;
};

// ONNX's Shape.
struct ShapeOf {
  static constexpr OpInfo kInfo{.name = "Shape", .flow = Flow::kShapeOf, .accepts_unranked = true};
  int64_t start = 0;
  std::optional<int64_t> end;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
};

struct Size {
  static constexpr OpInfo kInfo{.name = "Size", .flow = Flow::kShapeOf, .accepts_unranked = true};
  TensorType Infer(Types in) const;
};

void AddViewOps(OpList& list);

}  // namespace tensorsan
