#pragma once

#include "ops/rules.h"

namespace tensorsan {

enum class ReduceKind : uint8_t { kSum, kMean, kMax, kMin, kProd, kL1, kL2, kSumSquare, kLogSum, kLogSumExp };

// Reduces over `axes`, which are sorted and not negative. Only the number of elements of `out` matters.
void ReduceInto(ReduceKind kind, const Tensor& data, const std::vector<int64_t>& axes, Tensor& out);

// Reduce*(data, axes?).
struct ReduceAttributes {
  bool keepdims = true;
  bool noop_with_empty_axes = false;
  void Describe(AttributeVisitor& attributes);
  TensorType InferAs(ReduceKind kind, Types in) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;

  // The axes that are reduced, sorted and not negative. `axes` is the operand's value, or absent.
  std::vector<int64_t> Resolve(int64_t rank, const Tensor& axes) const;
};

template <OpName kName, ReduceKind kKindOfReduce>
struct Reduce : ReduceAttributes {
  static constexpr OpInfo kInfo{.name = kName.view(), .max_operands = 2, .shape_operands = {1}};
  static constexpr ReduceKind kKind = kKindOfReduce;
  TensorType Infer(Types in) const { return InferAs(kKind, in); }
  void Evaluate(Tensors in, Tensor& out) const {
    ReduceInto(kKind, in[0], Resolve(in[0].rank(), in[1]), out);
  }
};

using ReduceSum = Reduce<"ReduceSum", ReduceKind::kSum>;
using ReduceMean = Reduce<"ReduceMean", ReduceKind::kMean>;
using ReduceMax = Reduce<"ReduceMax", ReduceKind::kMax>;
using ReduceMin = Reduce<"ReduceMin", ReduceKind::kMin>;
using ReduceProd = Reduce<"ReduceProd", ReduceKind::kProd>;
using ReduceL1 = Reduce<"ReduceL1", ReduceKind::kL1>;
using ReduceL2 = Reduce<"ReduceL2", ReduceKind::kL2>;
using ReduceSumSquare = Reduce<"ReduceSumSquare", ReduceKind::kSumSquare>;
using ReduceLogSum = Reduce<"ReduceLogSum", ReduceKind::kLogSum>;
using ReduceLogSumExp = Reduce<"ReduceLogSumExp", ReduceKind::kLogSumExp>;

// Cum*(data, axis).
struct ScanAttributes {
  bool exclusive = false;
  bool reverse = false;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;
};

struct CumSum : ScanAttributes {
  static constexpr OpInfo kInfo{.name = "CumSum", .min_operands = 2, .max_operands = 2};
  void Evaluate(Tensors in, Tensor& out) const;
};

struct CumProd : ScanAttributes {
  static constexpr OpInfo kInfo{.name = "CumProd", .min_operands = 2, .max_operands = 2};
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddReductionOps(OpList& list);

}  // namespace tensorsan
