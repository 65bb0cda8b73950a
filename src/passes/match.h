#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

// Questions that the passes ask of values.
namespace tensorsan {

// Whether the value is float32 and its rank is known.
bool IsRankedFloat32(const Value* value);

// The one element of a constant that adds no axis when it is broadcast with a tensor of `rank`.
std::optional<double> ScalarOf(const Value* value, int64_t rank);

// Whether a constant is `expected`, up to the rounding of an exporter that wrote only a few digits.
bool IsAbout(std::optional<double> constant, double expected);

// Whether broadcasting `operand` with `dims` gives `dims` in every run.
bool BroadcastsInto(const Value* operand, const Dims& dims);

// A weight that a pass computes stays in memory beside its packed copy, so before a run only small ones are
// rewritten. A file holds the new weight in place of the old, unless another node reads that too.
enum class Weights { kSmall, kUnshared };
bool MayRewrite(const Value* weight, Weights which);

inline constexpr int64_t kMostFilledElements = 1 << 16;

// Whether every element equals `number` in every run. It says no for a large constant, unread.
bool IsFilledWith(const Value* value, double number);

// Not counting constants, but counting the nodes in regions.
int64_t CountNodes(const Graph& graph);

// A product, flattened through the Mul nodes, and the Div nodes by a constant, that nothing else reads.
struct Factors {
  double coefficient = 1;    // The scalar constants together.
  Values values;             // The others.
  std::vector<Node*> nodes;  // Those that were looked through, each after its operands.
};

// `product` must be ranked. It is looked through even if it has other users, but only if `is_root`.
Factors FactorsOf(Value* product, bool is_root = false);

}  // namespace tensorsan
