#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

// An integer that may not be known before a run: a polynomial over symbols, floor quotients, minima, maxima,
// broadcasts and opaque unknowns. Each is kept in one canonical form, so `==` means "equal in every run", and
// `!=` only "not known to be equal". Arithmetic never fails: an overflow or a very long expression is opaque.
class Dim {
 public:
  struct Term;

  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)

  static Dim Symbol(std::string_view name);  // A size, so never negative.
  static Dim Unknown();                      // A size that equals only its own copies.
  static Dim UnknownInteger();               // Likewise, of either sign.

  bool is_constant() const { return terms_ == nullptr; }
  int64_t constant() const;  // Needs is_constant().
  std::optional<std::string_view> symbol() const;
  bool IsNonNegative() const;  // In every run.

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  friend bool operator==(const Dim& a, const Dim& b);

  // Unknowns print as "?". With `unknowns`, they are numbered by their place in it, as "?0" or, if they may
  // be negative, "?s0", and new ones are added. Its entries grow with the time at which each unknown was
  // made.
  std::string ToString(std::vector<int64_t>* unknowns = nullptr) const;

 private:
  friend class DimAlgebra;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Dims = std::vector<Dim>;

// A divisor that is not a constant is taken to be non-zero.
Dim FloorDiv(const Dim& a, const Dim& b);
inline Dim CeilDiv(const Dim& a, int64_t positive) { return FloorDiv(a + (positive - 1), positive); }
Dim Min(const Dim& a, const Dim& b);
Dim Max(const Dim& a, const Dim& b);

// The size that `a` and `b` broadcast to, or nothing if they never do.
std::optional<Dim> Broadcast(const Dim& a, const Dim& b);

// Whether they differ in every run. A shape rule fails only on this: it runs again once sizes are known.
bool Conflict(const Dim& a, const Dim& b);

Dim Product(const Dims& dims);

// "[batch, 128]".
std::string ToString(const Dims& dims);

}  // namespace tensorsan
