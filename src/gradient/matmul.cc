#include "ops/matmul.h"

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

Term Times(Term a, Term b) { return Apply("MatMul", a, b); }

Term AsRows(Term x) {
  if (x.rank() == 2) return x;
  return Reshaped(x, Join({ProductOfSizes(x, AxesFrom(0, x.rank() - 1)), SizeAlong(x, -1)}));
}

// For a matrix that every row of `a` meets. One product sums over all the leading axes.
Term MatrixGradient(Term a, Term dy, bool transposed) {
  return transposed ? Times(SwapLast(AsRows(dy)), AsRows(a)) : Times(SwapLast(AsRows(a)), AsRows(dy));
}

void MatMulRule(Backward& b) {
  Term left = b.x(0);
  Term right = b.x(1);
  Term dy = b.dy();
  const bool transposed = b.op<MatMul>().transpose_b && right.rank() > 1;
  if (right.rank() == 1) {
    right = Unsqueezed(right, {1});
    dy = Unsqueezed(dy, {-1});
  }
  if (left.rank() == 1) {
    left = Unsqueezed(left, {0});
    dy = Unsqueezed(dy, {-2});
  }
  const auto give = [&](size_t operand, Term gradient) {
    b.Give(operand, b.x(operand).rank() == 1 ? ReshapedAs(gradient, b.x(operand)) : gradient);
  };
  if (b.Wants(0)) give(0, SumAs(Times(dy, transposed ? right : SwapLast(right)), left));
  if (!b.Wants(1)) return;
  if (right.rank() == 2) return give(1, MatrixGradient(left, dy, transposed));
  give(1, SumAs(transposed ? Times(SwapLast(dy), left) : Times(SwapLast(left), dy), right));
}

void GemmRule(Backward& b) {
  const Gemm& gemm = b.op<Gemm>();
  const bool swaps = gemm.transA && b.x().rank() > 1;
  const Term dy = b.dy() * gemm.alpha;
  if (b.Wants(0)) {
    const Term gradient = Times(dy, gemm.transB ? b.x(1) : SwapLast(b.x(1)));
    b.Give(0, swaps ? SwapLast(gradient) : gradient);
  }
  if (b.Wants(1)) b.Give(1, MatrixGradient(swaps ? SwapLast(b.x()) : b.x(), dy, gemm.transB));
  if (b.Wants(2) && gemm.beta != 0) b.Give(2, SumAs(b.dy(), b.x(2)) * gemm.beta);
}

}  // namespace

void AddMatMulRules(RuleTable& rules) {
  rules.Add("MatMul", MatMulRule);
  rules.Add("Gemm", GemmRule);
}

}  // namespace tensorsan
