#pragma once

#include "ops/registry.h"

// Operators that choose elements by the values of an operand. A negative index counts from the end.
namespace tensorsan {

constexpr OpInfo GatherInfo(std::string_view name) {
  return {.name = name, .min_operands = 2, .max_operands = 2, .flow = Flow::kMove, .index_operands = {1}};
}

// Gather(data, indices).
struct Gather {
  static constexpr OpInfo kInfo = GatherInfo("Gather");
  int64_t axis = 0;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

struct GatherElements {
  static constexpr OpInfo kInfo = GatherInfo("GatherElements");
  int64_t axis = 0;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

struct GatherND {
  static constexpr OpInfo kInfo = GatherInfo("GatherND");
  int64_t batch_dims = 0;
  void Describe(AttributeVisitor& attributes) { attributes("batch_dims", batch_dims); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

enum class ScatterReduction : uint8_t { kNone, kAdd, kMul, kMax, kMin, kMean };

// ScatterElements(data, indices, updates). Updates apply in row-major order.
struct ScatterElements {
  static constexpr OpInfo kInfo{
      .name = "ScatterElements", .min_operands = 3, .max_operands = 3, .index_operands = {1}};
  int64_t axis = 0;
  ScatterReduction reduction = ScatterReduction::kNone;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

struct ScatterND {
  static constexpr OpInfo kInfo{
      .name = "ScatterND", .min_operands = 3, .max_operands = 3, .index_operands = {1}};
  ScatterReduction reduction = ScatterReduction::kNone;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

// The result elements on which a scatter without a reduction writes two different updates, so that their
// values depend on the order. Evaluating such a scatter raises the invalid flag. None for any other operator.
std::vector<int64_t> RacingElements(const Op& op, Tensors in);

// OneHot(indices, depth, [off, on]). By definition, an index out of range gives a row that is all off.
struct OneHot {
  static constexpr OpInfo kInfo{.name = "OneHot",
                                .min_operands = 3,
                                .max_operands = 3,
                                .flow = Flow::kMove,
                                .shape_operands = {1},
                                .index_operands = {0}};
  int64_t axis = -1;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

struct NonZero {
  static constexpr OpInfo kInfo{.name = "NonZero", .shape_operands = {0}};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Compress(data, condition). Without an axis, the data is flattened.
struct Compress {
  static constexpr OpInfo kInfo{.name = "Compress",
                                .min_operands = 2,
                                .max_operands = 2,
                                .flow = Flow::kMove,
                                .shape_operands = {1},
                                .index_operands = {1}};
  std::optional<int64_t> axis;
  void Describe(AttributeVisitor& attributes) { attributes("axis", axis); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddIndexingOps(OpList& list);

}  // namespace tensorsan
