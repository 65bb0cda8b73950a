#include "ir/dim.h"

#include <algorithm>
#include <atomic>

#include "base/arithmetic.h"
#include "ir/text_syntax.h"

namespace tensorsan {
namespace {

// Deep networks would otherwise build expressions that grow with every layer.
constexpr int kMaxWeight = 64;

struct Atom {
  enum class Kind { kSymbol, kUnknown, kFloorDiv, kMin, kMax, kBroadcast };
  Kind kind = Kind::kSymbol;
  std::string name;
  int64_t serial = 0;
  Dims arguments;
  bool non_negative = true;
  int weight = 1;
};

using AtomPtr = std::shared_ptr<const Atom>;
using Factors = std::vector<AtomPtr>;

}  // namespace

struct Dim::Term {
  int64_t coefficient = 1;
  Factors factors;  // Sorted.
};

// Polynomials, as lists of terms in which the constant is a term with no factors.
class DimAlgebra {
 public:
  using Terms = std::vector<Dim::Term>;

  static Terms TermsOf(const Dim& dim) {
    Terms terms = dim.terms_ != nullptr ? *dim.terms_ : Terms();
    if (dim.constant_ != 0) terms.push_back({dim.constant_, {}});
    return terms;
  }

  static Dim Shifted(Dim dim, int64_t amount) {
    return __builtin_add_overflow(dim.constant_, amount, &dim.constant_) ? Dim::UnknownInteger() : dim;
  }

  // The terms stay in their order.
  static Dim Scaled(const Dim& dim, int64_t factor) {
    if (factor == 0) return 0;
    Dim scaled;
    Terms terms = *dim.terms_;
    bool overflows = __builtin_mul_overflow(dim.constant_, factor, &scaled.constant_);
    for (Dim::Term& term : terms)
      overflows |= __builtin_mul_overflow(term.coefficient, factor, &term.coefficient);
    scaled.terms_ = std::make_shared<const Terms>(std::move(terms));
    return overflows ? Dim::UnknownInteger() : scaled;
  }

  static Dim Sum(Terms terms) {
    std::ranges::sort(terms, [](const auto& a, const auto& b) { return Compare(a.factors, b.factors) < 0; });
    Terms merged;
    for (Dim::Term& term : terms) {
      if (merged.empty() || Compare(merged.back().factors, term.factors) != 0) {
        merged.push_back(std::move(term));
      } else if (int64_t& total = merged.back().coefficient;
                 __builtin_add_overflow(total, term.coefficient, &total)) {
        return Dim::UnknownInteger();
      }
    }
    Dim sum;
    if (!merged.empty() && merged.front().factors.empty())
      sum.constant_ = std::exchange(merged.front().coefficient, 0);
    std::erase_if(merged, [](const Dim::Term& term) { return term.coefficient == 0; });
    if (!merged.empty()) sum.terms_ = std::make_shared<const Terms>(std::move(merged));
    if (Weight(sum) > kMaxWeight) return sum.IsNonNegative() ? Dim::Unknown() : Dim::UnknownInteger();
    return sum;
  }

  static Dim FromAtom(Atom atom) {
    for (const Dim& argument : atom.arguments) atom.weight += Weight(argument);
    if (atom.weight > kMaxWeight) return Opaque(atom.non_negative);
    Terms terms(1);
    terms[0].factors.push_back(std::make_shared<const Atom>(std::move(atom)));
    Dim dim;
    dim.terms_ = std::make_shared<const Terms>(std::move(terms));
    return dim;
  }

  static Dim Opaque(bool non_negative) {
    static std::atomic<int64_t> serial = 0;
    return FromAtom({.kind = Atom::Kind::kUnknown, .serial = ++serial, .non_negative = non_negative});
  }

  static const Atom* AsAtom(const Dim& dim, Atom::Kind kind) {
    if (dim.terms_ == nullptr || dim.constant_ != 0 || dim.terms_->size() != 1) return nullptr;
    const Dim::Term& term = dim.terms_->front();
    const bool bare = term.coefficient == 1 && term.factors.size() == 1;
    return bare && term.factors[0]->kind == kind ? term.factors[0].get() : nullptr;
  }

  // Min, max and broadcast are associative, commutative and idempotent, so each holds a sorted set.
  static Dim Combine(Atom::Kind kind, const Dim& a, const Dim& b, bool non_negative) {
    Dims set;
    for (const Dim* dim : {&a, &b}) {
      const Atom* nested = AsAtom(*dim, kind);
      for (const Dim& member : nested != nullptr ? nested->arguments : Dims{*dim}) set.push_back(member);
    }
    std::ranges::sort(set, [](const Dim& x, const Dim& y) { return Compare(x, y) < 0; });
    set.erase(std::unique(set.begin(), set.end()), set.end());
    if (kind != Atom::Kind::kBroadcast) set = WithoutLosers(kind, set);
    if (set.size() == 1) return set[0];
    return FromAtom({.kind = kind, .arguments = std::move(set), .non_negative = non_negative});
  }

  static std::strong_ordering Compare(const Dim& a, const Dim& b) {
    if (a.terms_ != b.terms_) {
      if (a.terms_ == nullptr || b.terms_ == nullptr) return b.is_constant() <=> a.is_constant();
      if (const auto order = Compare(*a.terms_, *b.terms_); order != 0) return order;
    }
    return a.constant_ <=> b.constant_;
  }

  static std::strong_ordering Compare(const Dim::Term& a, const Dim::Term& b) {
    const auto order = Compare(a.factors, b.factors);
    return order != 0 ? order : a.coefficient <=> b.coefficient;
  }

  static std::strong_ordering Compare(const AtomPtr& a, const AtomPtr& b) {
    if (a == b) return std::strong_ordering::equal;
    const auto order = std::tie(a->kind, a->serial, a->name) <=> std::tie(b->kind, b->serial, b->name);
    return order != 0 ? order : Compare(a->arguments, b->arguments);
  }

  template <typename T>
  static std::strong_ordering Compare(const std::vector<T>& a, const std::vector<T>& b) {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                  [](const T& x, const T& y) { return Compare(x, y); });
  }

  static bool DifferOnlyInConstant(const Dim& a, const Dim& b) {
    if (a.constant_ == b.constant_) return false;
    return a.terms_ == b.terms_ ||
           (a.terms_ != nullptr && b.terms_ != nullptr && Compare(*a.terms_, *b.terms_) == 0);
  }

  static bool Precedes(const AtomPtr& a, const AtomPtr& b) { return Compare(a, b) < 0; }

 private:
  // Drops each member of a min or max that another always beats, so that the order of combining is
  // irrelevant.
  static Dims WithoutLosers(Atom::Kind kind, const Dims& set) {
    Dims kept;
    for (const Dim& member : set) {
      const auto beats = [&](const Dim& other) {
        return &other != &member &&
               (kind == Atom::Kind::kMin ? member - other : other - member).IsNonNegative();
      };
      if (std::ranges::none_of(set, beats)) kept.push_back(member);
    }
    return kept;
  }

  static int Weight(const Dim& dim) {
    if (dim.terms_ == nullptr) return 1;
    int weight = 0;
    for (const Dim::Term& term : *dim.terms_) {
      for (const AtomPtr& factor : term.factors) weight += factor->weight;
    }
    return weight;
  }
};

namespace {

using Terms = DimAlgebra::Terms;

Dim Quotient(const Dim& a, const Dim& b) {
  return DimAlgebra::FromAtom({.kind = Atom::Kind::kFloorDiv,
                               .arguments = {a, b},
                               .non_negative = a.IsNonNegative() && b.IsNonNegative()});
}

// Moves all that divides evenly out of the quotient, so that equal sizes get equal forms.
Dim DivideByPositive(const Dim& a, int64_t divisor) {
  Terms whole;
  Terms rest;
  for (const Dim::Term& term : DimAlgebra::TermsOf(a)) {
    const int64_t remainder = term.coefficient % divisor;
    whole.push_back({FloorDivide(term.coefficient, divisor), term.factors});
    rest.push_back({remainder < 0 ? remainder + divisor : remainder, term.factors});
  }
  const Dim remainder = DimAlgebra::Sum(std::move(rest));
  return DimAlgebra::Sum(std::move(whole)) + (remainder.is_constant() ? 0 : Quotient(remainder, divisor));
}

// Cancels the factors of a one-term divisor, if each term of `a` has them all.
std::optional<Dim> Cancel(const Dim& a, const Factors& factors) {
  Terms terms = DimAlgebra::TermsOf(a);
  for (Dim::Term& term : terms) {
    if (!std::ranges::includes(term.factors, factors, DimAlgebra::Precedes)) return std::nullopt;
    Factors rest;
    std::ranges::set_difference(term.factors, factors, std::back_inserter(rest), DimAlgebra::Precedes);
    term.factors = std::move(rest);
  }
  return DimAlgebra::Sum(std::move(terms));
}

// Whether `capped` is min(size, limit), as a slice of a table of positions is. Past the limit, the two do not
// broadcast.
bool IsCapped(const Dim& capped, const Dim& size) {
  const Atom* atom = DimAlgebra::AsAtom(capped, Atom::Kind::kMin);
  if (atom == nullptr || atom->arguments.size() != 2) return false;
  const Dim& limit = atom->arguments[0];
  return limit.is_constant() && limit.constant() > 1 && atom->arguments[1] == size;
}

std::string Spell(const Atom& atom, std::vector<int64_t>* unknowns) {
  if (atom.kind == Atom::Kind::kSymbol) return IsIdentifier(atom.name) ? atom.name : StringLiteral(atom.name);
  if (atom.kind == Atom::Kind::kUnknown) {
    if (unknowns == nullptr) return "?";
    const auto place = std::ranges::find(*unknowns, atom.serial) - unknowns->begin();
    if (place == std::ssize(*unknowns)) unknowns->push_back(atom.serial);
    return Format("?{}{}", atom.non_negative ? "" : "s", place);
  }
  const std::string_view function = atom.kind == Atom::Kind::kFloorDiv ? "floordiv"
                                    : atom.kind == Atom::Kind::kMin    ? "min"
                                    : atom.kind == Atom::Kind::kMax    ? "max"
                                                                       : "broadcast";
  return Format("{}({})", function,
                Join(atom.arguments, ", ", [&](const Dim& dim) { return dim.ToString(unknowns); }));
}

}  // namespace

Dim Dim::Symbol(std::string_view name) { return DimAlgebra::FromAtom({.name = std::string(name)}); }
Dim Dim::Unknown() { return DimAlgebra::Opaque(true); }
Dim Dim::UnknownInteger() { return DimAlgebra::Opaque(false); }

int64_t Dim::constant() const {
  Expect(is_constant(), "a symbolic size is read as a number");
  return constant_;
}

std::optional<std::string_view> Dim::symbol() const {
  const Atom* atom = DimAlgebra::AsAtom(*this, Atom::Kind::kSymbol);
  if (atom == nullptr) return std::nullopt;
  return atom->name;
}

bool Dim::IsNonNegative() const {
  return constant_ >= 0 && (is_constant() || std::ranges::all_of(*terms_, [](const Term& term) {
                              return term.coefficient > 0 &&
                                     std::ranges::all_of(term.factors, &Atom::non_negative);
                            }));
}

Dim operator+(const Dim& a, const Dim& b) {
  if (b.is_constant()) return DimAlgebra::Shifted(a, b.constant_);
  if (a.is_constant()) return DimAlgebra::Shifted(b, a.constant_);
  Terms terms = DimAlgebra::TermsOf(a);
  for (Dim::Term& term : DimAlgebra::TermsOf(b)) terms.push_back(std::move(term));
  return DimAlgebra::Sum(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (int64_t product = 0; a.is_constant() && b.is_constant()) {
    return __builtin_mul_overflow(a.constant_, b.constant_, &product) ? Dim::UnknownInteger() : product;
  }
  if (a.is_constant()) return a.constant_ == 1 ? b : DimAlgebra::Scaled(b, a.constant_);
  if (b.is_constant()) return b.constant_ == 1 ? a : DimAlgebra::Scaled(a, b.constant_);
  Terms terms;
  const Terms right = DimAlgebra::TermsOf(b);
  for (const Dim::Term& x : DimAlgebra::TermsOf(a)) {
    for (const Dim::Term& y : right) {
      Dim::Term& term = terms.emplace_back();
      if (__builtin_mul_overflow(x.coefficient, y.coefficient, &term.coefficient))
        return Dim::UnknownInteger();
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), DimAlgebra::Precedes);
    }
  }
  return DimAlgebra::Sum(std::move(terms));
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || DimAlgebra::Compare(a, b) == 0);
}

std::string Dim::ToString(std::vector<int64_t>* unknowns) const {
  if (is_constant()) return Format("{}", constant_);
  std::string text;
  for (const Term& term : DimAlgebra::TermsOf(*this)) {
    const bool negative = term.coefficient < 0;
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    const uint64_t magnitude = negative ? -static_cast<uint64_t>(term.coefficient) : term.coefficient;
    if (magnitude != 1 || term.factors.empty())
      text += Format("{}{}", magnitude, term.factors.empty() ? "" : "*");
    text += Join(term.factors, "*", [&](const AtomPtr& factor) { return Spell(*factor, unknowns); });
  }
  return text;
}

Dim FloorDiv(const Dim& a, const Dim& b) {
  if (b == 0 || b == INT64_MIN) return Dim::UnknownInteger();
  if (b == 1) return a;
  if (b.is_constant()) {
    if (b.constant() < 0) return FloorDiv(a * -1, -b.constant());
    return a.is_constant() ? Dim(FloorDivide(a.constant(), b.constant())) : DivideByPositive(a, b.constant());
  }
  if (a == b) return 1;
  if (const Terms divisor = DimAlgebra::TermsOf(b); divisor.size() == 1) {
    if (const auto rest = Cancel(a, divisor[0].factors)) return FloorDiv(*rest, divisor[0].coefficient);
  }
  return Quotient(a, b);
}

Dim Min(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return std::min(a.constant(), b.constant());
  if (b == 0 && a.IsNonNegative()) return b;
  if (b == INT64_MAX || (b - a).IsNonNegative()) return a;
  if (a == INT64_MAX || (a - b).IsNonNegative()) return b;
  return DimAlgebra::Combine(Atom::Kind::kMin, a, b, a.IsNonNegative() && b.IsNonNegative());
}

Dim Max(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return std::max(a.constant(), b.constant());
  if (b == INT64_MIN || (a - b).IsNonNegative()) return a;
  if (a == INT64_MIN || (b - a).IsNonNegative()) return b;
  return DimAlgebra::Combine(Atom::Kind::kMax, a, b, a.IsNonNegative() || b.IsNonNegative());
}

std::optional<Dim> Broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) return std::nullopt;
  if (a.is_constant()) return a;
  if (b.is_constant()) return b;
  if (IsCapped(b, a)) return a;
  if (IsCapped(a, b)) return b;
  return DimAlgebra::Combine(Atom::Kind::kBroadcast, a, b, true);
}

bool Conflict(const Dim& a, const Dim& b) { return DimAlgebra::DifferOnlyInConstant(a, b); }

Dim Product(const Dims& dims) {
  Dim known = 1;
  Dim open = 1;
  for (const Dim& dim : dims) {
    if (dim == 1) continue;
    Dim& part = dim.is_constant() ? known : open;
    part = part * dim;
  }
  return open * known;
}

std::string ToString(const Dims& dims) {
  return Format("[{}]", Join(dims, ", ", [](const Dim& dim) { return dim.ToString(); }));
}

}  // namespace tensorsan
