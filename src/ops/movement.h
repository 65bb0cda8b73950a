#pragma once

#include "ops/registry.h"
#include "ops/slicing.h"

// Operators that rearrange elements.
namespace tensorsan {

struct Transpose {
  static constexpr OpInfo kInfo{.name = "Transpose", .flow = Flow::kMove};
  std::vector<int64_t> perm;  // If empty, the axes are reversed.
  void Describe(AttributeVisitor& attributes) { attributes("perm", perm); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;

  // Axis i of the result is axis Resolve(rank)[i] of the data.
  std::vector<int64_t> Resolve(int64_t rank) const;
};

struct Concat {
  static constexpr OpInfo kInfo{.name = "Concat", .max_operands = kAnyNumber, .flow = Flow::kMove};
  int64_t axis = 0;
  void Describe(AttributeVisitor& attributes) { attributes.Required("axis", axis); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Split(data, sizes?). Without sizes, the parts are equal; with `num_outputs`, the last may be smaller.
struct Split {
  static constexpr OpInfo kInfo{.name = "Split",
                                .max_operands = 2,
                                .max_results = kAnyNumber,
                                .flow = Flow::kMove,
                                .shape_operands = {1}};
  int64_t axis = 0;
  std::optional<int64_t> num_outputs;
  void Describe(AttributeVisitor& attributes);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;
};

// Expand(data, shape).
struct Expand {
  static constexpr OpInfo kInfo{
      .name = "Expand", .min_operands = 2, .max_operands = 2, .flow = Flow::kMove, .shape_operands = {1}};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Tile(data, repeats).
struct Tile {
  static constexpr OpInfo kInfo{
      .name = "Tile", .min_operands = 2, .max_operands = 2, .flow = Flow::kMove, .shape_operands = {1}};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

struct BlockAttributes {
  enum class Mode : uint8_t { kDepthColumnRow, kColumnRowDepth };
  int64_t blocksize = 1;
  Mode mode = Mode::kDepthColumnRow;
  void Describe(AttributeVisitor& attributes);
};

struct DepthToSpace : BlockAttributes {
  static constexpr OpInfo kInfo{.name = "DepthToSpace", .flow = Flow::kMove};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

struct SpaceToDepth : BlockAttributes {
  static constexpr OpInfo kInfo{.name = "SpaceToDepth", .flow = Flow::kMove};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Trilu(data, diagonal?).
struct Trilu {
  static constexpr OpInfo kInfo{
      .name = "Trilu", .max_operands = 2, .flow = Flow::kMove, .index_operands = {1}};
  bool upper = true;
  void Describe(AttributeVisitor& attributes) { attributes("upper", upper); }
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// ReverseSequence(data, lengths).
struct ReverseSequence {
  static constexpr OpInfo kInfo{.name = "ReverseSequence",
                                .min_operands = 2,
                                .max_operands = 2,
                                .flow = Flow::kMove,
                                .index_operands = {1}};
  int64_t batch_axis = 1;
  int64_t time_axis = 0;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const;
};

void AddMovementOps(OpList& list);

}  // namespace tensorsan
