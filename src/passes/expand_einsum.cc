#include <algorithm>

#include "base/limits.h"
#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/einsum.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/transposes.h"

// The products are the same as the evaluator's, in pairs from the left.
namespace tensorsan {
namespace {

using Labels = Einsum::Labels;

struct Term {
  Value* value;
  Labels labels;

  bool Has(int label) const { return std::ranges::count(labels, label) > 0; }
  int64_t AxisOf(int label) const { return std::ranges::find(labels, label) - labels.begin(); }
};

Labels Joined(Labels first, const Labels& second, const Labels& third = {}) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

class EinsumExpander {
 public:
  explicit EinsumExpander(Patch& patch) : patch_(patch) {}

  Value* InOrder(const Term& term, const Labels& labels) {
    Order order;
    for (const int label : labels) order.push_back(term.AxisOf(label));
    return MakeTranspose(patch_, term.value, order);
  }

  Term Summed(const Term& term, const Labels& needed) {
    Labels kept;
    std::vector<int64_t> axes;
    for (const int label : term.labels)
      std::ranges::count(needed, label) > 0 ? kept.push_back(label) : axes.push_back(term.AxisOf(label));
    if (axes.empty()) return term;
    return {
        patch_.Make(MakeOp("ReduceSum", {{"keepdims", int64_t{0}}}), {term.value, patch_.MakeIntegers(axes)}),
        kept};
  }

  // `needed` lists the labels that outlast it, those of the result in their order.
  Term Product(Term a, Term b, const Labels& needed) {
    Labels batch, rows, columns, depth;
    for (const int label : needed) {
      if (a.Has(label) || b.Has(label))
        (!b.Has(label) ? rows : !a.Has(label) ? columns : batch).push_back(label);
    }
    // Taking the factors in the result's order saves a transpose, and weights belong on the right.
    const auto place = [&](const Labels& part) { return std::ranges::find(needed, part.back()); };
    const bool is_backwards = !rows.empty() && !columns.empty() && place(rows) > place(columns);
    if (!b.value->type.constant && (a.value->type.constant || is_backwards)) {
      std::swap(a, b);
      std::swap(rows, columns);
    }
    for (const int label : a.labels) {
      if (std::ranges::count(needed, label) == 0) depth.push_back(label);
    }
    const Labels all = Joined(batch, rows, columns);
    if (depth.empty()) return {patch_.Make(Mul{}, {Spread(a, all), Spread(b, all)}), all};
    Value* product =
        patch_.Make(MatMul{}, {AsMatrices(a, batch, rows, depth), AsMatrices(b, batch, depth, columns)});
    if (rows.size() == 1 && columns.size() == 1) return {product, all};
    Values sizes = {patch_.Make(ShapeOf{.end = -2}, {product})};
    for (const int label : rows) sizes.push_back(Size(a, {label}));
    for (const int label : columns) sizes.push_back(Size(b, {label}));
    return {Reshaped(product, sizes), all};
  }

 private:
  // Of those axes together, as a list of one.
  Value* Size(const Term& term, const Labels& labels) {
    int64_t fixed = 1;
    Value* free = nullptr;
    for (const int label : labels) {
      const int64_t axis = term.AxisOf(label);
      if (const Dim size = term.value->type.dim(axis) * fixed; size.is_constant()) {
        fixed = size.constant();
        continue;
      }
      Value* size = patch_.Make(ShapeOf{axis, axis + 1}, {term.value});
      free = free != nullptr ? patch_.Make(Mul{}, {free, size}) : size;
    }
    if (free != nullptr && fixed == 1) return free;
    Value* factor = patch_.MakeIntegers({fixed});
    return free != nullptr ? patch_.Make(Mul{}, {free, factor}) : factor;
  }

  Value* Reshaped(Value* value, const Values& sizes) {
    return patch_.Make(Reshape{true}, {value, patch_.Make(Concat{0}, sizes)});
  }

  Value* AsMatrices(const Term& term, const Labels& batch, const Labels& rows, const Labels& columns) {
    Value* ordered = InOrder(term, Joined(batch, rows, columns));
    if (rows.size() == 1 && columns.size() == 1) return ordered;
    Values sizes;
    for (const int label : batch) sizes.push_back(Size(term, {label}));
    sizes.insert(sizes.end(), {Size(term, rows), Size(term, columns)});
    return Reshaped(ordered, sizes);
  }

  // With an axis of one for each label that it lacks.
  Value* Spread(const Term& term, const Labels& all) {
    Labels own;
    std::vector<int64_t> missing;
    for (int64_t axis = 0; axis < std::ssize(all); ++axis)
      term.Has(all[axis]) ? own.push_back(all[axis]) : missing.push_back(axis);
    Value* ordered = InOrder(term, own);
    return missing.empty() ? ordered : patch_.Make(Unsqueeze{}, {ordered, patch_.MakeIntegers(missing)});
  }

  Patch& patch_;
};

// A diagonal has no kernel, and MatMul does not broadcast along the axes that it sums.
bool IsPlain(const Node& node, const Einsum::Equation& equation) {
  for (size_t i = 0; i < equation.operands.size(); ++i) {
    const Labels& labels = equation.operands[i];
    for (int64_t axis = 0; axis < std::ssize(labels); ++axis) {
      const bool is_summed = std::ranges::count(equation.result, labels[axis]) == 0;
      if (std::ranges::count(labels, labels[axis]) > 1) return false;
      if (is_summed && node.operand(i)->type.dim(axis) != equation.sizes.at(labels[axis])) return false;
    }
  }
  return true;
}

bool ExpandOne(Graph& graph, Node& node) {
  constexpr size_t kMostOperands = 8;
  const auto* einsum = node.As<Einsum>();
  if (einsum == nullptr || !IsRankedFloat32(node.result()) || node.operands().size() > kMostOperands)
    return false;
  const Einsum::Equation equation = einsum->Resolve(TypesOf(node.operands()));
  if (!IsPlain(node, equation) || std::ssize(equation.sizes) > kMaxRank) return false;
  Patch patch(graph, node);
  EinsumExpander expander(patch);
  Term product{};
  for (size_t i = 0; i < node.operands().size(); ++i) {
    Labels needed = equation.result;
    for (size_t later = i + 1; later < node.operands().size(); ++later) {
      for (const int label : equation.operands[later]) {
        if (std::ranges::count(needed, label) == 0) needed.push_back(label);
      }
    }
    const Term next =
        expander.Summed({node.operand(i), equation.operands[i]}, Joined(needed, product.labels));
    product = i == 0 ? next : expander.Product(product, next, needed);
    if (!product.value->type.shape) return false;
  }
  return patch.Commit(expander.InOrder(product, equation.result));
}

}  // namespace

void ExpandEinsum(Graph& graph) { RewriteEach(graph, ExpandOne); }

}  // namespace tensorsan
