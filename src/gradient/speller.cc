#include "gradient/speller.h"

#include <numeric>

#include "ops/cast.h"
#include "ops/generators.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorsan {
namespace {

bool HaveOneShape(Term a, Term b) { return a.type().shape && a.type().shape == b.type().shape; }

Term SumAsWithoutRanks(Term x, Term like) {
  Speller& s = *x.speller;
  const Term sizes = Sizes(like);
  const Term leading = Sizes(Sizes(x)) - Sizes(sizes);
  const Term is_one = Apply("Equal", Join({Fill(leading, 1, sizes), sizes}), 1);
  const Term axes = Reshaped(Apply("NonZero", is_one), s.List({-1}));
  return Reshaped(s(ReduceSum{{.noop_with_empty_axes = true}}, {x, axes}), sizes);
}

// Only a run tells whether `size` is 1 or that of the axis. Cutting the axis in two serves for both.
Term SumDownTo(Term x, int64_t axis, Term size) {
  const Term copies = SizeAlong(x, axis) / Apply("Max", size, 1);
  const Term cut = Reshaped(x, Join({Sizes(x, 0, axis), copies, size, Sizes(x, axis + 1, x.rank())}));
  return SumOver(cut, {axis}, false);
}

}  // namespace

const Dims& Term::dims() const {
  if (!type().shape) {
    throw Error(ErrorKind::kUnsupported, "the rank of a value is not known before a run",
                "declare the ranks of the model's inputs");
  }
  return *type().shape;
}

Terms Speller::Results(const Node* node) {
  Terms results;
  for (Value* result : node->results()) results.push_back(Of(result));
  return results;
}

Term Speller::Call(std::string_view op, const Values& operands) { return (*this)(MakeOp(op), operands); }

Term Apply(std::string_view op, Term x) { return x.speller->Call(op, {x}); }
Term Apply(std::string_view op, Term a, Term b) { return a.speller->Call(op, {a, b}); }
Term Apply(std::string_view op, Term a, double b) { return Apply(op, a, Number(b, a)); }

Term Number(double value, Term like) {
  const ElementType element = like.type() ? like.type().element : ElementType::kF64;
  return CastAs((*like.speller)(Constant{Tensor::Filled(element, {}, value)}, {}), like);
}

Term CastAs(Term x, Term like) {
  return like.type() ? CastTo(x, like.type().element) : (*x.speller)(CastLike{}, {x, like});
}

Term CastTo(Term x, ElementType element) {
  return x.type().element == element ? x : (*x.speller)(Cast{.to = element}, {x});
}

Term operator-(Term x) { return Apply("Neg", x); }
Term operator+(Term a, Term b) { return Apply("Add", a, b); }
Term operator-(Term a, Term b) { return Apply("Sub", a, b); }
Term operator*(Term a, Term b) { return Apply("Mul", a, b); }
Term operator/(Term a, Term b) { return Apply("Div", a, b); }
Term operator+(Term a, double b) { return b == 0 ? a : Apply("Add", a, b); }
Term operator-(Term a, double b) { return b == 0 ? a : Apply("Sub", a, b); }
Term operator*(Term a, double b) { return b == 1 ? a : Apply("Mul", a, b); }
Term operator/(Term a, double b) { return b == 1 ? a : Apply("Div", a, b); }
Term operator-(double a, Term b) { return Number(a, b) - b; }

Term Select(Term condition, Term chosen, Term other) {
  return chosen.speller->Call("Where", {condition, chosen, other});
}
Term Keep(Term condition, Term x) { return Select(condition, x, Number(0, x)); }
Term Drop(Term condition, Term x) { return Select(condition, Number(0, x), x); }

Term Sizes(Term x) { return x.type().shape ? Sizes(x, 0, x.rank()) : Apply("Shape", x); }

Term Sizes(Term x, int64_t first, int64_t end) {
  Integers known;
  for (int64_t axis = first; axis < end; ++axis) {
    if (!x.dim(axis).is_constant()) return (*x.speller)(ShapeOf{.start = first, .end = end}, {x});
    known.push_back(x.dim(axis).constant());
  }
  return x.speller->List(known);
}

Term SizeAlong(Term x, int64_t axis) {
  if (!x.type().shape) return Pick(Sizes(x), x.speller->List({axis}));
  return Sizes(x, x.Axis(axis), x.Axis(axis) + 1);
}

Term ProductOfSizes(Term x, const Integers& axes) {
  Term product = x.speller->List({1});
  for (const int64_t axis : axes) product = product * SizeAlong(x, axis);
  return product;
}

Term AsScalar(Term x) { return Reshaped(x, x.speller->List({})); }

Term Iota(Term count) {
  Speller& s = *count.speller;
  return s(Range{}, {s.Index(0), AsScalar(count), s.Index(1)});
}

Term Eye(Term size, Term like) {
  const Term positions = Iota(size);
  return CastAs(Apply("Equal", Unsqueezed(positions, {1}), positions), like);
}

Term Widened(Term x) {
  const bool is_narrow = IsFloat(x.type().element) && ByteWidth(x.type().element) < 4;
  return is_narrow ? CastTo(x, ElementType::kF32) : x;
}

Term Fill(Term sizes, double value, Term like) {
  const ElementType element = like.type() ? like.type().element : ElementType::kF32;
  return CastAs((*sizes.speller)(ConstantOfShape{Tensor::Filled(element, {1}, value)}, {sizes}), like);
}

Term ZerosLike(Term x) { return Fill(Sizes(x), 0, x); }

Term Join(const Terms& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : (*parts[0].speller)(Concat{axis}, {parts.begin(), parts.end()});
}

Terms Divide(Term x, int64_t count, int64_t axis) {
  if (count == 1) return {x};
  return x.speller->Results(x.speller->MakeNode(Split{axis, count}, {x}, count));
}

Term Reshaped(Term x, Term sizes) {
  // Without `allowzero`, more passes and runtimes know the node.
  const Tensor known = sizes.type().KnownValue();
  const bool may_be_empty = !known || std::ranges::count(known.Integers(), 0) > 0;
  return (*x.speller)(Reshape{.allowzero = may_be_empty}, {x, sizes});
}

Term ReshapedAs(Term x, Term like) { return HaveOneShape(x, like) ? x : Reshaped(x, Sizes(like)); }
Term ExpandedAs(Term x, Term like) { return HaveOneShape(x, like) ? x : Apply("Expand", x, Sizes(like)); }

Term Unsqueezed(Term x, const Integers& axes) {
  return axes.empty() ? x : Apply("Unsqueeze", x, x.speller->List(axes));
}

Term Squeezed(Term x, const Integers& axes) {
  return axes.empty() ? x : Apply("Squeeze", x, x.speller->List(axes));
}

Term Permuted(Term x, const Integers& perm) {
  return std::ranges::is_sorted(perm) ? x : (*x.speller)(Transpose{perm}, {x});
}

Term MoveAxis(Term x, int64_t from, int64_t to) {
  Integers perm = AxesFrom(0, x.rank());
  perm.erase(perm.begin() + x.Axis(from));
  perm.insert(perm.begin() + x.Axis(to), x.Axis(from));
  return Permuted(x, perm);
}

Term SwapLast(Term x) { return MoveAxis(x, -1, -2); }

Term Sliced(Term x, int64_t axis, Term start, Term end, int64_t step) {
  Speller& s = *x.speller;
  return s.Call("Slice", {x, start, end, s.List({axis}), s.List({step})});
}

Term Sliced(Term x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return Sliced(x, axis, x.speller->List({start}), x.speller->List({end}), step);
}

Term Flipped(Term x, const Integers& axes) {
  for (const int64_t axis : axes) {
    if (x.dim(axis) != 1) x = Sliced(x, axis, -1, INT64_MIN, -1);
  }
  return x;
}

Term Padded(Term x, int64_t axis, Term before, Term after) {
  Speller& s = *x.speller;
  axis = x.Axis(axis);
  const Term pads = Join({s.List(Integers(axis)), before, s.List(Integers(x.rank() - 1)), after,
                          s.List(Integers(x.rank() - 1 - axis))});
  return Apply("Pad", x, pads);
}

Term Pick(Term x, Term indices, int64_t axis) { return (*x.speller)(Gather{axis}, {x, indices}); }

// One axis at a time, since the kernel sums only neighbouring ones, and a change of layout may part them.
Term SumOver(Term x, const Integers& axes, bool keepdims) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    x = (*x.speller)(ReduceSum{{.keepdims = keepdims}}, {x, x.speller->List({*axis})});
  return x;
}

Term MeanOver(Term x, const Integers& axes) {
  return axes.empty() ? x : Apply("ReduceMean", x, x.speller->List(axes));
}

// A count may not fit float16.
Term Shared(Term x, Term count) {
  const Term wide = Widened(x);
  return CastAs(wide / CastAs(AsScalar(Apply("Max", count, 1)), wide), x);
}

Integers AxesFrom(int64_t first, int64_t end) {
  Integers axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Term SumAs(Term x, Term like) {
  if (like.type().shape && like.rank() == 0 && !x.type().shape)
    return (*x.speller)(ReduceSum{{.keepdims = false}}, {x});
  if (!x.type().shape || !like.type().shape) return SumAsWithoutRanks(x, like);
  const int64_t leading = x.rank() - like.rank();
  Integers summed = AxesFrom(0, leading);
  for (int64_t axis = leading; axis < x.rank(); ++axis) {
    const Dim& size = like.dim(axis - leading);
    if (size == x.dim(axis)) continue;
    if (size == 1) summed.push_back(axis);
    if (!size.is_constant()) x = SumDownTo(x, axis, SizeAlong(like, axis - leading));
  }
  if (std::ssize(summed) == leading) return SumOver(x, summed, false);
  return Squeezed(SumOver(x, summed), AxesFrom(0, leading));
}

// ScatterND would need no index for each element, but runtimes let its repeated indices race.
Term AddAt(Term x, Term indices, int64_t axis, Term extent) {
  Speller& s = *x.speller;
  const Term outer = Sizes(x, 0, axis);
  const Term inner = Sizes(x, axis + indices.rank(), x.rank());
  const Term count = ProductOfSizes(indices, AxesFrom(0, indices.rank()));
  const Term rows = Reshaped(x, Join({outer, count, inner}));
  const Term column =
      Unsqueezed(Reshaped(CastTo(indices, ElementType::kI64), count), AxesFrom(1, rows.rank() - axis));
  const Term zeros =
      Apply("Expand", Number(0, x), Join({outer, extent, inner}));  // A view, so never written.
  return s(ScatterElements{axis, ScatterReduction::kAdd}, {zeros, ExpandedAs(column, rows), rows});
}

}  // namespace tensorsan
