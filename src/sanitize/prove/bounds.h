#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "ir/type.h"
#include "sanitize/prove/interval.h"
#include "sanitize/prove/prove.h"

namespace tensorsan {

// Each row x along the last axis is scale * z + offset, for some z of Euclidean length at most 1. This is
// what a norm leaves, and it bounds a product with weights far better than a box does.
struct Ball {
  std::vector<double> scale;
  std::vector<Interval> offset;
};

// How a value v, broadcast against another value x, stands to it on the way through a norm that is spelled
// out.
struct NormStep {
  enum class Stage {
    kSquare,   // v >= factor * size^2 - deficit.
    kRoot,     // v >= factor * size - deficit.
    kInverse,  // 0 <= v <= 1 / (factor * size).
  };
  // The size is |x|. With kRow it is the Euclidean length of x's row along the last axis.
  enum class Span { kElement, kSeveral, kRow };

  Stage stage = Stage::kSquare;
  Span span = Span::kElement;
  int64_t x = 0;  // Its Bounds::identity.
  double factor = 1;
  double deficit = 0;
  double least = 0;  // v is zero, or at least this.
};

// What holds for a tensor in every run.
struct Bounds {
  ElementType element = ElementType::kUnknown;
  std::vector<Interval> lanes = {
      Interval::Anything()};  // One for all, or one for each position along `axis`.
  int64_t axis = -1;          // From the end, so that broadcasting keeps it.

  Tensor exact;  // The whole value, if it is a weight.
  std::optional<Ball> ball;
  std::optional<NormStep> norm_step;
  double row_sum =
      kUnlimited;  // If finite, no element is negative, and no row along the last axis sums to more.

  int64_t identity = 0;  // Equal for two values only if they are equal in every run.
  bool may_be_empty = false;
  bool conditional = false;  // All this holds only as long as no open node fails.
  std::string_view doubt;    // Why a rule cannot vouch for its node, whatever the bounds.

  static Bounds Of(const Interval& all) { return {.lanes = {all}}; }
  static Bounds OfTensor(const Tensor& tensor);

  Interval hull() const;

  // One interval for each of `count` positions along an axis.
  std::vector<Interval> Along(int64_t from_end, int64_t count) const;

  // Only the lanes, each changed by `rule`.
  Bounds Map(FunctionRef<Interval(const Interval&)> rule) const;
};

// Applies `rule` to the lanes that broadcasting pairs.
Bounds Combine(const Bounds& a, const Bounds& b,
               FunctionRef<Interval(const Interval&, const Interval&)> rule);

// For a value that is either.
Bounds Either(const Bounds& a, const Bounds& b);

// Rounds the lanes to a type, and weakens the other facts by the error that this makes.
void Store(Bounds& bounds, ElementType type);

// The size of an axis, if it is the same in every run.
std::optional<int64_t> KnownSize(const TensorType& type, int64_t axis);

// The most terms that a sum along the axis has.
double MostTerms(const TensorType& type, int64_t axis);

// A float32 sum of so many products, in any order, errs by at most this share of the terms' magnitudes.
inline double SumError(double terms) { return (terms + 4) * 0x1.1p-24; }

}  // namespace tensorsan
