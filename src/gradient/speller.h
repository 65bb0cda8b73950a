#pragma once

#include <string_view>

#include "ir/builder.h"

namespace tensorsan {

class Speller;
using Integers = std::vector<int64_t>;

// A value that arithmetic can be written on. A number beside it takes its element type.
struct Term {
  Speller* speller = nullptr;
  Value* value = nullptr;

  operator Value*() const { return value; }  // NOLINT(google-explicit-constructor)
  const TensorType& type() const { return value->type; }
  const Dims& dims() const;  // Throws a kUnsupported error if the rank is not known.
  int64_t rank() const { return std::ssize(dims()); }
  int64_t Axis(int64_t axis) const { return NormalizeAxis(axis, rank()); }
  const Dim& dim(int64_t axis) const { return dims()[Axis(axis)]; }
};
using Terms = std::vector<Term>;

// Writes formulas into a graph.
class Speller : public Builder {
 public:
  using Builder::Builder;
  Speller(const Speller&) = delete;
  Speller& operator=(const Speller&) = delete;

  Term Of(Value* value) { return {this, value}; }
  Term operator()(Op op, const Values& operands) { return Of(Make(std::move(op), operands)); }
  Terms Results(const Node* node);
  Term Call(std::string_view op, const Values& operands);  // With default attributes.
  Term List(const Integers& values) { return Of(MakeIntegers(values)); }
  Term Index(int64_t value) { return Of(MakeConstant(Tensor::Scalar(value))); }
};

Term Apply(std::string_view op, Term x);
Term Apply(std::string_view op, Term a, Term b);
Term Apply(std::string_view op, Term a, double b);
Term Number(double value, Term like);  // A scalar.
Term CastAs(Term x, Term like);
Term CastTo(Term x, ElementType element);

Term operator-(Term x);
Term operator+(Term a, Term b);
Term operator-(Term a, Term b);
Term operator*(Term a, Term b);
Term operator/(Term a, Term b);
Term operator+(Term a, double b);
Term operator-(Term a, double b);
Term operator*(Term a, double b);
Term operator/(Term a, double b);
Term operator-(double a, Term b);
Term Select(Term condition, Term chosen, Term other);
Term Keep(Term condition, Term x);  // Zero elsewhere, even where x is NaN.
Term Drop(Term condition, Term x);

// Sizes are int64 lists, and constants where the type gives them.
Term Sizes(Term x);
Term Sizes(Term x, int64_t first, int64_t end);
Term SizeAlong(Term x, int64_t axis);
Term ProductOfSizes(Term x, const Integers& axes);  // A list of one.
Term AsScalar(Term x);
Term Iota(Term count);  // The int64 list from 0 to count - 1.
Term Eye(Term size, Term like);
Term Widened(Term x);  // A 16-bit float becomes float32.

Term Fill(Term sizes, double value, Term like);
Term ZerosLike(Term x);
Term Join(const Terms& parts, int64_t axis = 0);
Terms Divide(Term x, int64_t count, int64_t axis);  // Into equal parts.
Term Reshaped(Term x, Term sizes);
Term ReshapedAs(Term x, Term like);
Term ExpandedAs(Term x, Term like);
Term Unsqueezed(Term x, const Integers& axes);
Term Squeezed(Term x, const Integers& axes);
Term Permuted(Term x, const Integers& perm);
Term MoveAxis(Term x, int64_t from, int64_t to);
Term SwapLast(Term x);
Term Sliced(Term x, int64_t axis, Term start, Term end, int64_t step = 1);
Term Sliced(Term x, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
Term Flipped(Term x, const Integers& axes);
Term Padded(Term x, int64_t axis, Term before, Term after);  // With zeros.
Term Pick(Term x, Term indices, int64_t axis = 0);

// The axes ascend. No axes means none.
Term SumOver(Term x, const Integers& axes, bool keepdims = true);
Term MeanOver(Term x, const Integers& axes);
Term Shared(Term x, Term count);  // Divides by an integer, or by 1 in place of 0.
Integers AxesFrom(int64_t first, int64_t end);

// The transpose of broadcasting `like` to the shape of `x`.
Term SumAs(Term x, Term like);

// The transpose of Pick: rows of `x` are added up at their `indices`, along an axis of size `extent`.
Term AddAt(Term x, Term indices, int64_t axis, Term extent);

}  // namespace tensorsan
