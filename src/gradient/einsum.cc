#include "ops/einsum.h"

#include <algorithm>
#include <string>

#include "gradient/rule_table.h"

namespace tensorsan {
namespace {

// An equation with its result stated, and with letters in place of each ellipsis.
class Equation {
 public:
  explicit Equation(Backward& b) : text_(b.op<Einsum>().equation) {
    std::erase(text_, ' ');
    const size_t arrow = text_.find("->");
    const std::string left = text_.substr(0, arrow);
    result = arrow != std::string::npos ? text_.substr(arrow + 2) : ImpliedResult(left);
    for (size_t i = 0, start = 0; i < b.operand_count(); ++i) {
      const size_t end = std::min(left.find(',', start), left.size());
      terms.push_back(Spelled(left.substr(start, end - start), b.x(i).rank()));
      start = std::min(end + 1, left.size());
    }
    result = Spelled(result, b.y().rank());
  }

  char NewLetter() {
    for (const char letter : std::string_view("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
      if (text_.find(letter) == std::string::npos) return (text_ += letter).back();
    }
    FailWithoutRule("an equation of so many axes");
  }

  std::vector<std::string> terms;
  std::string result;

 private:
  static std::string ImpliedResult(const std::string& left) {
    std::string letters;
    for (const char letter : left) {
      if (letter != ',' && std::ranges::count(left, letter) == 1) letters += letter;
    }
    std::ranges::sort(letters);
    return "..." + letters;
  }

  std::string Spelled(std::string term, int64_t rank) {
    if (const size_t dots = term.find("..."); dots != std::string::npos) {
      const int64_t count = std::max<int64_t>(rank - (std::ssize(term) - 3), 0);
      while (std::ssize(ellipsis_) < count) ellipsis_.insert(ellipsis_.begin(), NewLetter());
      term.replace(dots, 3, ellipsis_.substr(ellipsis_.size() - count));
    }
    Require(std::ssize(term) == rank, "the equation does not fit its operands");
    return term;
  }

  std::string text_;
  std::string ellipsis_;
};

Term GradientOfTerm(Backward& b, Equation equation, size_t operand) {
  const Term x = b.x(operand);
  Values factors{b.dy()};
  std::string left = equation.result;
  const auto add = [&](Term factor, const std::string& term) {
    factors.push_back(factor);
    left += "," + term;
  };
  for (size_t i = 0; i < equation.terms.size(); ++i) {
    if (i != operand) add(b.x(i), equation.terms[i]);
  }
  std::string target = equation.terms[operand];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const char letter = target[axis];
    if (target.find(letter) == axis) continue;
    target[axis] = equation.NewLetter();  // Only the diagonal is read.
    if (x.dim(axis) != 1) add(Eye(SizeAlong(x, axis), x), {letter, target[axis]});
  }
  // Along an axis that only this operand has, the gradient is the same throughout.
  std::string shared;
  Integers own;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (left.find(target[axis]) != std::string::npos) {
      shared += target[axis];
    } else {
      own.push_back(axis);
    }
  }
  return SumAs(ExpandedAs(Unsqueezed(b(Einsum{left + "->" + shared}, factors), own), x), x);
}

void EinsumRule(Backward& b) {
  const Equation equation(b);
  for (size_t i = 0; i < b.operand_count(); ++i) {
    if (b.Wants(i)) b.Give(i, GradientOfTerm(b, equation, i));
  }
}

}  // namespace

void AddEinsumRules(RuleTable& rules) { rules.Add("Einsum", EinsumRule); }

}  // namespace tensorsan
