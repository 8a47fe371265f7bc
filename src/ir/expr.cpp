#include "ir/expr.h"

#include <algorithm>
#include <numeric>

#include "ir/bounds.h"
#include "ir/ir.h"
#include "kiln/error.h"

namespace kiln::ir {
namespace {

[[noreturn]] void too_large() {
  throw Error(Error::Kind::program,
              "a size or index expression is too large: it overflows 64 bits");
}

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) too_large();
  return sum;
}

std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) too_large();
  return result;
}

std::int64_t wrapping_mul(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

std::int64_t wrapping_add(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

std::int64_t fold(Atom::Kind kind, std::int64_t a, std::int64_t b) {
  if (kind == Atom::Kind::min) return std::min(a, b);
  if (kind == Atom::Kind::max) return std::max(a, b);
  if (b == 0) return kind == Atom::Kind::mod ? a : 0;
  if (b == -1) return kind == Atom::Kind::mod ? 0 : wrapping_mul(a, -1);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  if (kind == Atom::Kind::mod) return a % b + (rounded_up ? b : 0);
  return a / b - (rounded_up ? 1 : 0);
}

Expr make_atom(Atom::Kind kind, const Expr& a, const Expr& b) {
  return Expr(Atom{kind, nullptr, std::make_shared<const std::pair<Expr, Expr>>(a, b)});
}

Expr make_term(std::vector<Atom> factors, std::int64_t coefficient) {
  return factors.empty() ? Expr(coefficient) : Expr(Term{std::move(factors), coefficient});
}

Expr map_atoms(const Expr& expr, const std::function<Expr(const Atom&)>& replacement) {
  std::vector<Expr> parts;
  parts.reserve(expr.terms().size() + 1);
  parts.emplace_back(expr.constant_term());
  for (const Term& term : expr.terms()) {
    Expr& part = parts.emplace_back(term.coefficient);
    for (const Atom& atom : term.factors)
      part = part == 1 ? replacement(atom) : part * replacement(atom);
  }
  return sum_of(std::move(parts));
}

// `==` compares values by number, and a value of another function may have the same one.
bool is_identical(const Expr& a, const Expr& b) {
  const auto same_atom = [](const Atom& x, const Atom& y) {
    return x.value == y.value && (x.operands == y.operands || (is_identical(x.lhs(), y.lhs()) &&
                                                               is_identical(x.rhs(), y.rhs())));
  };
  return a == b && std::ranges::equal(a.terms(), b.terms(), [&](const Term& x, const Term& y) {
           return std::ranges::equal(x.factors, y.factors, same_atom);
         });
}

struct Division {
  Expr quotient;
  Expr rest;
};

Division divide_terms(const Expr& a, const Expr& b);

// Long division by a sum, such as the size N - 2 of a convolution's result. It is taken only if it
// settles the quotient.
Division divide_by_sum(const Expr& a, const Expr& b) {
  constexpr int kMostSteps = 4;
  const Term& leading = *std::ranges::max_element(b.terms(), [](const Term& x, const Term& y) {
    return x.factors.size() != y.factors.size() ? x.factors.size() < y.factors.size() : x < y;
  });
  Division division{0, a};
  try {
    for (int step = 0; step < kMostSteps; ++step) {
      const Expr part = divide_terms(division.rest, Expr(leading)).quotient;
      if (part == 0) break;
      division = {division.quotient + part, division.rest - part * b};
      if (division.rest == 0 || Prover().within(division.rest, b)) return division;
    }
  } catch (const Error&) {
    // A coefficient overflowed, so the division stays as it is.
  }
  return {0, a};
}

// Splits `a` into `quotient * b + rest`, taking the terms that `b` divides exactly.
Division divide_terms(const Expr& a, const Expr& b) {
  if (a == b) return {1, 0};
  const bool is_constant = b.terms().empty();
  if (!is_constant && (b.terms().size() != 1 || b.constant_term() != 0)) return divide_by_sum(a, b);
  const Term divisor = is_constant ? Term{{}, b.constant_term()} : b.terms()[0];
  if (divisor.coefficient <= 0) return {0, a};

  std::vector<Expr> quotient;
  std::vector<Expr> rest{a.constant_term()};
  if (is_constant) {
    quotient = {fold(Atom::Kind::floordiv, a.constant_term(), divisor.coefficient)};
    rest = {fold(Atom::Kind::mod, a.constant_term(), divisor.coefficient)};
  }
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor.coefficient != 0 ||
        !std::includes(term.factors.begin(), term.factors.end(), divisor.factors.begin(),
                       divisor.factors.end())) {
      rest.emplace_back(term);
      continue;
    }
    std::vector<Atom> left;
    std::set_difference(term.factors.begin(), term.factors.end(), divisor.factors.begin(),
                        divisor.factors.end(), std::back_inserter(left));
    quotient.push_back(make_term(std::move(left), term.coefficient / divisor.coefficient));
  }
  return {sum_of(std::move(quotient)), sum_of(std::move(rest))};
}

// Finds a common factor of `b` and most of `a`, such that what is left of `a` is less than it.
std::optional<std::pair<std::int64_t, Division>> common_factor(const Expr& a, const Expr& b) {
  if (b.as_constant().value_or(0) <= 1) return std::nullopt;
  for (const Term& term : a.terms()) {
    const std::int64_t factor = std::gcd(term.coefficient % b.constant_term(), b.constant_term());
    if (factor == 1) continue;
    Division division = divide_terms(a, factor);
    const Interval left = range(division.rest);
    if (left.low >= 0 && left.high < factor) return std::pair(factor, std::move(division));
  }
  return std::nullopt;
}

Expr expand_mods(const Expr& expr) {
  return map_atoms(expr, [](const Atom& atom) {
    if (atom.kind != Atom::Kind::mod) return Expr(atom);
    return expand_mods(atom.lhs()) - atom.rhs() * floordiv(atom.lhs(), atom.rhs());
  });
}

bool fits(const Expr& expr, int depth_left, int& atoms_left) {
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (--atoms_left < 0 || depth_left == 0) return false;
      if (atom.operands && !(fits(atom.lhs(), depth_left - 1, atoms_left) &&
                             fits(atom.rhs(), depth_left - 1, atoms_left))) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

std::strong_ordering Atom::operator<=>(const Atom& other) const {
  if (kind != other.kind) return kind <=> other.kind;
  if (kind == Atom::Kind::value) return value->id <=> other.value->id;
  if (operands == other.operands) return std::strong_ordering::equal;
  const auto order = lhs() <=> other.lhs();
  return order != 0 ? order : rhs() <=> other.rhs();
}

Expr::Expr(Val value) : Expr(Atom{Atom::Kind::value, value, nullptr}) {}

Expr::Expr(Atom atom) : terms_{Term{{std::move(atom)}, 1}} {}

void Expr::merge_equal_terms() {
  std::vector<Term> merged;
  merged.reserve(terms_.size());
  for (Term& term : terms_) {
    if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  terms_ = std::move(merged);
}

Expr operator+(const Expr& a, const Expr& b) {
  Expr sum = checked_add(a.constant_, b.constant_);
  if (a.terms_.size() + b.terms_.size() > kMaxTerms) too_large();
  sum.terms_.reserve(a.terms_.size() + b.terms_.size());
  std::merge(a.terms_.begin(), a.terms_.end(), b.terms_.begin(), b.terms_.end(),
             std::back_inserter(sum.terms_));
  if (!a.terms_.empty() && !b.terms_.empty()) sum.merge_equal_terms();
  return sum;
}

Expr sum_of(std::vector<Expr> parts) {
  Expr sum;
  for (Expr& part : parts) {
    sum.constant_ = checked_add(sum.constant_, part.constant_);
    std::ranges::move(part.terms_, std::back_inserter(sum.terms_));
  }
  if (sum.terms_.size() < 2) return sum;
  if (!std::is_sorted(sum.terms_.begin(), sum.terms_.end()))
    std::sort(sum.terms_.begin(), sum.terms_.end());
  sum.merge_equal_terms();
  if (sum.terms_.size() > kMaxTerms) too_large();
  return sum;
}

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  if (a.terms_.size() * b.terms_.size() > kMaxTerms) too_large();
  Expr result = checked_mul(a.constant_, b.constant_);
  const auto add_scaled = [&](const std::vector<Term>& terms, std::int64_t scale) {
    if (scale == 0) return;
    for (const Term& term : terms)
      result.terms_.push_back({term.factors, checked_mul(term.coefficient, scale)});
  };
  add_scaled(a.terms_, b.constant_);
  add_scaled(b.terms_, a.constant_);
  for (const Term& x : a.terms_) {
    for (const Term& y : b.terms_) {
      Term term{{}, checked_mul(x.coefficient, y.coefficient)};
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors));
      if (term.factors.size() > kMaxDegree) too_large();
      result.terms_.push_back(std::move(term));
    }
  }
  if (a.terms_.empty() || b.terms_.empty()) return result;
  std::sort(result.terms_.begin(), result.terms_.end());
  result.merge_equal_terms();
  return result;
}

std::optional<std::int64_t> Expr::as_constant() const {
  return terms_.empty() ? std::optional(constant_) : std::nullopt;
}

const Atom* Expr::as_atom() const {
  const bool bare = constant_ == 0 && terms_.size() == 1 && terms_[0].coefficient == 1 &&
                    terms_[0].factors.size() == 1;
  return bare ? terms_[0].factors.data() : nullptr;
}

Val Expr::as_value() const {
  const Atom* atom = as_atom();
  return atom ? atom->value : nullptr;
}

void Expr::for_each_value(const std::function<void(Val)>& visit) const {
  for (const Term& term : terms_) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::Kind::value) {
        visit(atom.value);
      } else {
        atom.lhs().for_each_value(visit);
        atom.rhs().for_each_value(visit);
      }
    }
  }
}

bool Expr::uses(Val value) const {
  bool found = false;
  for_each_value([&](Val used) { found |= used == value; });
  return found;
}

Expr Expr::substitute(const std::function<Expr(Val)>& replacement) const {
  return map_atoms(*this, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::value) return replacement(atom.value);
    const Expr lhs = atom.lhs().substitute(replacement);
    const Expr rhs = atom.rhs().substitute(replacement);
    return is_identical(lhs, atom.lhs()) && is_identical(rhs, atom.rhs())
               ? Expr(atom)
               : apply(atom.kind, lhs, rhs);
  });
}

Expr Expr::substitute(Val value, const Expr& replacement) const {
  return substitute([&](Val used) { return used == value ? replacement : Expr(used); });
}

std::optional<Expr> Expr::stride(Val value) const {
  const auto [quotient, rest] = divide_terms(*this, value);
  if (quotient.uses(value) || rest.uses(value)) return std::nullopt;
  return quotient;
}

std::int64_t Expr::evaluate(const std::function<std::int64_t(Val)>& value_of) const {
  std::int64_t sum = constant_;
  for (const Term& term : terms_) {
    std::int64_t part = term.coefficient;
    for (const Atom& atom : term.factors) {
      part = wrapping_mul(part, atom.kind == Atom::Kind::value
                                    ? value_of(atom.value)
                                    : fold(atom.kind, atom.lhs().evaluate(value_of),
                                           atom.rhs().evaluate(value_of)));
    }
    sum = wrapping_add(sum, part);
  }
  return sum;
}

Expr floordiv(const Expr& a, const Expr& b) {
  if (a.as_constant() && b.as_constant())
    return fold(Atom::Kind::floordiv, a.constant_term(), b.constant_term());
  if (b == 0) return 0;
  if (b.as_constant() && b.constant_term() < 0) return floordiv(-a, -b);
  const auto [quotient, rest] = divide_terms(a, b);
  if (rest == 0 || Prover().within(rest, b)) return quotient;

  if (const auto common = common_factor(rest, b))
    return quotient + floordiv(common->second.quotient, b.constant_term() / common->first);

  // (x / c + y) / b is (x + c * y) / (c * b): one form for the subscripts of any reshape.
  for (const Term& term : rest.terms()) {
    const Atom& inner = term.factors[0];
    if (term.coefficient == 1 && term.factors.size() == 1 && inner.kind == Atom::Kind::floordiv &&
        range(inner.rhs()).low >= 0 && range(b).low >= 0) {
      return quotient + floordiv(inner.lhs() + inner.rhs() * (rest - Expr(term)), inner.rhs() * b);
    }
  }
  return quotient + make_atom(Atom::Kind::floordiv, rest, b);
}

namespace {

Expr without_declared_multiples(const Expr& expr, std::int64_t divisor) {
  Expr rest = expr;
  for (const Term& term : expr.terms()) {
    std::int64_t missing = divisor / std::gcd(divisor, term.coefficient % divisor);
    for (const Atom& atom : term.factors) {
      if (atom.value) missing /= std::gcd(missing, atom.value->declared.divisor);
    }
    if (missing == 1) rest = rest - Expr(term);
  }
  return rest;
}

}  // namespace

Expr mod(const Expr& a, const Expr& b) {
  if (a.as_constant() && b.as_constant())
    return fold(Atom::Kind::mod, a.constant_term(), b.constant_term());
  if (b == 0) return a;
  Expr rest = divide_terms(a, b).rest;
  if (b.as_constant() > 0) rest = without_declared_multiples(rest, b.constant_term());
  if (rest == 0 || Prover().within(rest, b)) return rest;
  if (const auto common = common_factor(rest, b)) {
    return mod(common->second.quotient, b.constant_term() / common->first) * common->first +
           common->second.rest;
  }
  return make_atom(Atom::Kind::mod, rest, b);
}

Expr ceildiv(const Expr& a, const Expr& b) {
  const Atom* divisor = b.as_atom();
  if (divisor && divisor->kind == Atom::Kind::max && b == max(a, 1)) return min(a, 1);  // one tile
  return floordiv(a + b - 1, b);
}

Expr min(const Expr& a, const Expr& b) {
  if (a.as_constant() && b.as_constant()) return std::min(a.constant_term(), b.constant_term());
  if (Prover().non_negative(b - a)) return a;
  if (Prover().non_negative(a - b)) return b;
  return a < b ? make_atom(Atom::Kind::min, a, b) : make_atom(Atom::Kind::min, b, a);
}

Expr max(const Expr& a, const Expr& b) {
  if (a.as_constant() && b.as_constant()) return std::max(a.constant_term(), b.constant_term());
  if (Prover().non_negative(b - a)) return b;
  if (Prover().non_negative(a - b)) return a;
  return a < b ? make_atom(Atom::Kind::max, a, b) : make_atom(Atom::Kind::max, b, a);
}

Expr apply(Atom::Kind kind, const Expr& a, const Expr& b) {
  switch (kind) {
    case Atom::Kind::floordiv: return floordiv(a, b);
    case Atom::Kind::mod: return mod(a, b);
    case Atom::Kind::min: return min(a, b);
    default: return max(a, b);
  }
}

bool is_manageable(const Expr& expr, int most_atoms, int deepest) {
  return fits(expr, deepest, most_atoms);
}

std::int64_t visible_divisor(const Expr& expr) {
  std::int64_t divisor = std::abs(expr.constant_term());
  for (const Term& term : expr.terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

int count_divisions(const Expr& expr) {
  int count = 0;
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.kind == Atom::Kind::floordiv || atom.kind == Atom::Kind::mod)
        count += 1 + count_divisions(atom.lhs());
    }
  }
  return count;
}

Expr product(std::span<const Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies<>());
}

Expr linearize(std::span<const Expr> subscripts, std::span<const Expr> shape) {
  Expr offset;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    offset = offset * shape[axis] + subscripts[axis];
  return rejoin(offset);
}

Expr rejoin(const Expr& offset) {
  const int divisions = count_divisions(offset);
  if (divisions == 0) return offset;
  Expr expanded = expand_mods(offset);
  return count_divisions(expanded) < divisions ? expanded : offset;
}

}  // namespace kiln::ir
