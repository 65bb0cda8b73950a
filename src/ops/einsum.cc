#include "ops/einsum.h"

#include <algorithm>
#include <map>

#include "base/function_ref.h"
#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

using Labels = Einsum::Labels;
using Equation = Einsum::Equation;

bool Has(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

Labels ParseTerm(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  bool seen_ellipsis = false;
  while (!term.empty()) {
    if (term.starts_with("...") && !std::exchange(seen_ellipsis, true)) {
      for (int64_t axis = -ellipsis_rank; axis < 0; ++axis) labels.push_back(static_cast<int>(axis));
      term.remove_prefix(3);
      continue;
    }
    const char letter = term.front();
    if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z')) {
      Fail(ErrorKind::kInvalid, "the equation is malformed at {}", Quoted(term));
    }
    labels.push_back(letter);
    term.remove_prefix(1);
  }
  return labels;
}

void AddOperand(Equation& equation, std::string_view term, const TensorType& operand) {
  const Labels labels = ParseTerm(term, operand.rank() - std::ssize(ParseTerm(term, 0)));
  if (std::ssize(labels) != operand.rank()) {
    Fail(ErrorKind::kShape, "the term {} does not fit the shape {}", Quoted(term), ToString(operand.dims()));
  }
  for (int64_t axis = 0; axis < operand.rank(); ++axis) {
    Dim& size = equation.sizes.try_emplace(labels[axis], 1).first->second;
    const std::optional<Dim> common = Broadcast(size, operand.dim(axis));
    const int64_t first_use = std::ranges::find(labels, labels[axis]) - labels.begin();
    if (!common || Conflict(operand.dim(first_use), operand.dim(axis))) {
      Fail(ErrorKind::kShape, "in the term {}, axis {} of {} should have the size {}", Quoted(term), axis,
           ToString(operand.dims()), size.ToString());
    }
    size = *common;
  }
  equation.operands.push_back(labels);
}

Equation Parse(std::string text, Types in) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  const size_t term_count = std::ranges::count(terms, ',') + 1;
  Require(term_count == in.size(), "the equation has {} terms for {} operands", term_count, in.size());
  Equation equation;
  for (const TensorType& operand : in) {
    const std::string_view term = terms.substr(0, terms.find(','));
    AddOperand(equation, term, operand);
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
  }
  if (arrow == std::string::npos) {
    for (const auto& [label, size] : equation.sizes) {
      if (label < 0 || std::ranges::count(text, static_cast<char>(label)) == 1)
        equation.result.push_back(label);
    }
    return equation;
  }
  const int ellipsis_rank = equation.sizes.empty() ? 0 : std::max(-equation.sizes.begin()->first, 0);
  equation.result = ParseTerm(std::string_view(text).substr(arrow + 2), ellipsis_rank);
  for (const int label : equation.result) {
    Require(equation.sizes.contains(label) && std::ranges::count(equation.result, label) == 1,
            "the result's label '{}' must appear in an operand, and only once in the result",
            static_cast<char>(label));
  }
  return equation;
}

struct Term {
  Tensor tensor;
  Labels labels;
};

Shape SizesOf(const Equation& equation, const Labels& labels) {
  Shape shape;
  for (const int label : labels) shape.push_back(equation.sizes.at(label).constant());
  return shape;
}

// A repeated label reads a diagonal, and a missing one broadcasts.
StridedReader ReadAs(const Equation& equation, const Term& term, const Labels& order) {
  const std::vector<int64_t> own = BroadcastStrides(term.tensor.shape(), term.tensor.shape());
  std::vector<int64_t> strides(order.size());
  for (size_t axis = 0; axis < own.size(); ++axis) {
    strides[std::ranges::find(order, term.labels[axis]) - order.begin()] += own[axis];
  }
  return {term.tensor, SizesOf(equation, order), strides};
}

Labels Joined(Labels a, const Labels& b, const Labels& c) {
  a.insert(a.end(), b.begin(), b.end());
  a.insert(a.end(), c.begin(), c.end());
  return a;
}

// Sums over every label that is not `needed` later.
template <typename T>
Term Contract(const Equation& equation, const Term& a, const Term& b, FunctionRef<bool(int)> needed) {
  Labels shared;
  Labels left;
  Labels right;
  Labels summed;
  for (const auto& [label, size] : equation.sizes) {
    const bool in_a = Has(a.labels, label);
    const bool in_b = Has(b.labels, label);
    if (in_a || in_b)
      (!needed(label) ? summed : in_a && in_b ? shared : in_a ? left : right).push_back(label);
  }
  const auto count = [&](const Labels& labels) { return ElementCount(SizesOf(equation, labels)); };
  const Scratch<T> rows({count(left), count(summed)});
  const Scratch<T> columns({count(right), count(summed)});
  const Scratch<T> product(SizesOf(equation, Joined(shared, left, right)));
  StridedReader row_reader = ReadAs(equation, a, Joined(shared, left, summed));
  StridedReader column_reader = ReadAs(equation, b, Joined(shared, right, summed));
  const int64_t height = count(left);
  const int64_t width = count(right);
  const int64_t depth = count(summed);
  for (size_t done = 0; done < product.size(); done += height * width) {
    row_reader.Read(kElementTypeOf<T>, rows.data(), std::ssize(rows));
    column_reader.Read(kElementTypeOf<T>, columns.data(), std::ssize(columns));
    MultiplyRows(rows.data(), columns.data(), &product[done], height, width, depth);
  }
  return {product.tensor(), Joined(shared, left, right)};
}

}  // namespace

Equation Einsum::Resolve(Types in) const { return Parse(equation, in); }

TensorType Einsum::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers);
  for (const TensorType& operand : in) RequireSameElement(in[0], operand);
  const Equation parsed = Parse(equation, in);
  Dims dims;
  for (const int label : parsed.result) dims.push_back(parsed.sizes.at(label));
  return {in[0].element, std::move(dims)};
}

void Einsum::Evaluate(Tensors in, Tensor& out) const {
  if (std::ranges::any_of(in, [](const Tensor& operand) { return operand.size() == 0; })) return;
  const Equation parsed = Parse(equation, ConstantTypes(in));
  std::map<int, size_t> last_use;
  for (size_t i = 0; i < in.size(); ++i) {
    for (const int label : parsed.operands[i]) last_use[label] = i;
  }
  // Starting from one lets the first operand's own sums and diagonals be a contraction too.
  Term product{Tensor::Scalar<int64_t>(1), {}};
  for (size_t i = 0; i < in.size(); ++i) {
    const auto needed = [&](int label) { return last_use.at(label) > i || Has(parsed.result, label); };
    const Term next{in[i], parsed.operands[i]};
    product = IsFloat(out.element()) ? Contract<double>(parsed, product, next, needed)
                                     : Contract<int64_t>(parsed, product, next, needed);
  }
  ReadAs(parsed, product, parsed.result).ReadInto(out);
}

void AddEinsumOps(OpList& list) { list.Add<Einsum>(); }

}  // namespace tensorsan
