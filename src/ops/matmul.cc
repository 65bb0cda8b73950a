#include "ops/matmul.h"

#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

// The permutation that swaps the last two axes if asked to, and if there are two.
std::vector<int64_t> SwapLast(int64_t rank, bool swap) {
  std::vector<int64_t> perm = AllAxes(rank);
  if (swap && rank >= 2) std::swap(perm[rank - 2], perm[rank - 1]);
  return perm;
}

template <typename T>
std::vector<T> WithoutLast(const std::vector<T>& items, int64_t count) {
  return {items.begin(), items.end() - std::min(count, std::ssize(items))};
}

// `a` is [..., rows, depth] and `b` is [..., columns, depth]. A vector lacks its first axis in the result
// too.
Dims ProductDims(Types in, const Dims& a, const Dims& b) {
  RequireElement(in[0], Accepts::kNumbers);
  // Lowering leaves a matrix of weights in the 16 bits that it is stored in.
  const bool is_narrow_weight = in[0].element == ElementType::kF32 && IsFloat(in[1].element) &&
                                ByteWidth(in[1].element) == 2 && b.size() == 2;
  if (!is_narrow_weight) RequireSameElement(in[0], in[1]);
  if (a.empty() || b.empty() || Conflict(a.back(), b.back())) {
    Fail(ErrorKind::kShape, "cannot multiply {} by {}: the inner sizes differ", ToString(in[0].dims()),
         ToString(in[1].dims()));
  }
  Dims dims = BroadcastShapes(WithoutLast(a, 2), WithoutLast(b, 2));
  if (a.size() >= 2) dims.push_back(a[a.size() - 2]);
  if (b.size() >= 2) dims.push_back(b[b.size() - 2]);
  return dims;
}

// The operands are laid out as for ProductDims.
template <typename T>
Scratch<T> Multiply(const Tensor& a, const Tensor& b, const Shape& result) {
  const Scratch<T> product(result);
  const int64_t depth = a.shape().back();
  if (product.empty() || depth == 0) return product;
  const int64_t rows = a.rank() >= 2 ? a.shape()[a.rank() - 2] : 1;
  const int64_t columns = b.rank() >= 2 ? b.shape()[b.rank() - 2] : 1;
  const Shape batch = WithoutLast(result, (a.rank() >= 2 ? 1 : 0) + (b.rank() >= 2 ? 1 : 0));
  Odometer left(batch, BroadcastStrides(WithoutLast(a.shape(), 2), batch));
  Odometer right(batch, BroadcastStrides(WithoutLast(b.shape(), 2), batch));
  for (size_t done = 0; done < product.size(); done += rows * columns, left.Advance(), right.Advance()) {
    MultiplyRows(&a.values<T>()[left.offset() * rows * depth],
                 &b.values<T>()[right.offset() * columns * depth], &product[done], rows, columns, depth);
  }
  return product;
}

template <typename T>
Tensor Arranged(const Tensor& matrix, bool swap) {
  return Transposed(matrix, SwapLast(matrix.rank(), swap), kElementTypeOf<T>);
}

Dims ArrangedDims(const TensorType& matrix, bool swap) {
  return Permute(matrix.dims(), SwapLast(matrix.rank(), swap));
}

}  // namespace

TensorType MatMul::Infer(Types in) const {
  return {in[0].element, ProductDims(in, in[0].dims(), ArrangedDims(in[1], !transpose_b))};
}

void MatMul::Evaluate(Tensors in, Tensor& out) const {
  WithWideType(out.element(), [&]<typename T>(T) {
    Multiply<T>(Arranged<T>(in[0], false), Arranged<T>(in[1], !transpose_b), out.shape()).RoundInto(out);
  });
}

double MatMul::Flops(Types in, const TensorType& out) const {
  return 2 * CountOf(out) * static_cast<double>(in[0].dim(-1).constant());
}

void Gemm::Describe(AttributeVisitor& attributes) {
  attributes("alpha", alpha);
  attributes("beta", beta);
  attributes("transA", transA);
  attributes("transB", transB);
}

TensorType Gemm::Infer(Types in) const {
  RequireRank(in[1], 2, "B");
  Dims dims = ProductDims(in, ArrangedDims(in[0], transA), ArrangedDims(in[1], !transB));
  RequireSameElement(in[0], in[2]);
  RequireBroadcastsTo(in[2], dims, "C");
  return {in[0].element, std::move(dims)};
}

void Gemm::Evaluate(Tensors in, Tensor& out) const {
  const bool adds = in[2] && beta != 0;
  const bool scales = alpha != 1 || (adds && beta != 1);
  WithWideType(scales ? ElementType::kF64 : out.element(), [&]<typename T>(T) {
    const Scratch<T> y = Multiply<T>(Arranged<T>(in[0], transA), Arranged<T>(in[1], !transB), out.shape());
    if (scales) {
      for (T& value : y) value = Times(value, static_cast<T>(alpha));
    }
    if (adds) {
      const Wide<T> c(Broadcasted(in[2], out.shape(), kElementTypeOf<T>));
      for (size_t i = 0; i < y.size(); ++i) y[i] = Plus(y[i], Times(c[i], static_cast<T>(beta)));
    }
    y.RoundInto(out);
  });
}

double Gemm::Flops(Types in, const TensorType& out) const {
  return 2 * CountOf(out) * static_cast<double>(in[1].dim(transB ? 1 : 0).constant());
}

void AddMatMulOps(OpList& list) { list.Add<MatMul, Gemm>(); }

}  // namespace tensorsan
