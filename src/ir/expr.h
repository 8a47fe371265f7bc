// Index expressions: the one language of shapes, loop bounds, subscripts and addresses.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ir/limits.h"

namespace kiln::ir {

struct Value;
using Val = const Value*;

class Expr;

// A factor that polynomial arithmetic cannot see into.
struct Atom {
  enum class Kind : std::uint8_t { value, floordiv, mod, min, max };

  Kind kind = Kind::value;
  Val value = nullptr;                                    // an i64 scalar, for Kind::value
  std::shared_ptr<const std::pair<Expr, Expr>> operands;  // for the other kinds

  const Expr& lhs() const;
  const Expr& rhs() const;
  std::strong_ordering operator<=>(const Atom& other) const;
  bool operator==(const Atom& other) const { return (*this <=> other) == 0; }
};

struct Term {
  std::vector<Atom> factors;  // sorted, never empty
  std::int64_t coefficient = 1;

  std::strong_ordering operator<=>(const Term& other) const = default;
};

// A polynomial over atoms, kept in a canonical form so that equal polynomials compare equal.
// Arithmetic throws `Error` if a coefficient overflows or the polynomial grows absurdly large.
class Expr {
 public:
  Expr() = default;
  Expr(std::int64_t constant) : constant_(constant) {}
  Expr(int constant) : constant_(constant) {}
  Expr(Val value);
  explicit Expr(Atom atom);
  explicit Expr(Term term) : terms_{std::move(term)} {}

  const std::vector<Term>& terms() const { return terms_; }
  std::int64_t constant_term() const { return constant_; }

  std::optional<std::int64_t> as_constant() const;
  const Atom* as_atom() const;  // null unless the expression is exactly one atom
  Val as_value() const;         // null unless the expression is exactly one value

  bool uses(Val value) const;
  void for_each_value(const std::function<void(Val)>& visit) const;
  Expr substitute(const std::function<Expr(Val)>& replacement) const;
  Expr substitute(Val value, const Expr& replacement) const;

  // The `c` of `c * value + rest`, if the expression has that form with `value` in neither part.
  std::optional<Expr> stride(Val value) const;

  // Wraps on overflow, as compiled code does.
  std::int64_t evaluate(const std::function<std::int64_t(Val)>& value_of) const;

  std::strong_ordering operator<=>(const Expr& other) const = default;
  friend Expr operator+(const Expr& a, const Expr& b);
  friend Expr operator*(const Expr& a, const Expr& b);
  friend Expr sum_of(std::vector<Expr> parts);

 private:
  void merge_equal_terms();  // which lie side by side

  std::vector<Term> terms_;  // sorted by their factors, with no zero coefficient
  std::int64_t constant_ = 0;
};

inline const Expr& Atom::lhs() const { return operands->first; }
inline const Expr& Atom::rhs() const { return operands->second; }

Expr operator+(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
inline Expr operator-(const Expr& a) { return a * -1; }
inline Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

// Division rounds down, and `mod(a, b)` is `a - b * floordiv(a, b)`. Division by zero never traps.
// It evaluates to 0, but may be simplified as if the divisor were positive: `(M * N) / N` is `M`.
Expr floordiv(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);
Expr ceildiv(const Expr& a, const Expr& b);  // for a positive `b`
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr apply(Atom::Kind kind, const Expr& a, const Expr& b);

// Whether `expr` is within these limits. A frontend refuses one that is not.
bool is_manageable(const Expr& expr, int most_atoms = kMaxExprAtoms, int deepest = kMaxExprDepth);

// Adding the parts one by one would copy the growing sum each time.
Expr sum_of(std::vector<Expr> parts);

Expr product(std::span<const Expr> factors);

// The greatest common divisor of its coefficients; 0 for 0.
std::int64_t visible_divisor(const Expr& expr);

int count_divisions(const Expr& expr);  // quotients and remainders

// Puts together again what a reshape took apart: `N * (k / N) + k % N` is `k`.
Expr rejoin(const Expr& offset);

// The row-major element offset, rejoined.
Expr linearize(std::span<const Expr> subscripts, std::span<const Expr> shape);

}  // namespace kiln::ir
