#include "ir/bounds.h"

#include <algorithm>

#include "ir/ir.h"
#include "kiln/error.h"

namespace kiln::ir {
namespace {

constexpr std::int64_t kNoLow = Interval().low;
constexpr std::int64_t kNoHigh = Interval().high;

bool is_infinite(std::int64_t bound) { return bound == kNoLow || bound == kNoHigh; }

std::int64_t saturating_mul(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return 0;
  std::int64_t result = 0;
  if (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &result)) {
    return (a < 0) == (b < 0) ? kNoHigh : kNoLow;
  }
  return result;
}

// Follows the definitions of named indices and the bounds of loops, but only so far: a chain of
// them is as long as the program, and may branch at every link.
class RangeFinder {
 public:
  Interval range(const Expr& expr) {
    Interval sum{expr.constant_term(), expr.constant_term()};
    for (const Term& term : expr.terms()) sum = sum + range_of(term.coefficient, term.factors);
    return sum;
  }

  // Without building `a - b`, as a proof may try every requirement of a long program.
  Interval difference(const Expr& a, const Expr& b) {
    Interval sum;
    const auto subtract = [](std::int64_t x, std::int64_t y, std::int64_t& result) {
      return !__builtin_sub_overflow(x, y, &result);
    };
    if (!subtract(a.constant_term(), b.constant_term(), sum.low)) return {};
    sum.high = sum.low;
    auto x = a.terms().begin();
    auto y = b.terms().begin();
    while (x != a.terms().end() || y != b.terms().end()) {
      const auto order = x == a.terms().end()   ? std::strong_ordering::greater
                         : y == b.terms().end() ? std::strong_ordering::less
                                                : x->factors <=> y->factors;
      const std::vector<Atom>& factors = order < 0 ? x->factors : y->factors;
      std::int64_t scale = 0;
      if (!subtract(order > 0 ? 0 : x++->coefficient, order < 0 ? 0 : y++->coefficient, scale))
        return {};
      if (scale != 0) sum = sum + range_of(scale, factors);
    }
    return sum;
  }

  Interval range_of(const Atom& atom) {
    if (atom.kind == Atom::Kind::value) return range_of(*atom.value);
    const Interval a = range(atom.lhs());
    const Interval b = range(atom.rhs());
    switch (atom.kind) {
      case Atom::Kind::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
      case Atom::Kind::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
      case Atom::Kind::mod:
        if (b.low > 0) return {0, b.high == kNoHigh ? kNoHigh : b.high - 1};
        return a.low >= 0 && b.low >= 0 ? Interval{0, a.high} : Interval{};
      default:
        if (b.low < 0) return {};
        const std::int64_t least = std::max<std::int64_t>(b.low, 1);
        const std::int64_t low =
            a.low < 0 ? a.low : (b.low > 0 && !is_infinite(a.low) ? a.low / b.high : 0);
        return {low, a.high == kNoHigh ? kNoHigh : std::max<std::int64_t>(a.high, 0) / least};
    }
  }

 private:
  Interval range_of(std::int64_t coefficient, const std::vector<Atom>& factors) {
    Interval product{coefficient, coefficient};
    for (const Atom& atom : factors) product = product * range_of(atom);
    return product;
  }

  Interval range_of(const Value& value) {
    if (value.role == Role::dimension) return {0, value.declared.most};
    if (value.is(Opcode::index)) return follow(value.def->indices[0]);
    if (value.role != Role::loop) return {};
    const std::int64_t low = follow(value.begin).low;
    return {low, std::max(low, (follow(value.end) + Interval{-1, -1}).high)};
  }

  Interval follow(const Expr& definition) {
    if (definition.as_constant()) return range(definition);
    if (depth_left_ == 0 || --links_left_ < 0) return {};
    --depth_left_;
    const Interval found = range(definition);
    ++depth_left_;
    return found;
  }

  int depth_left_ = 16;
  int links_left_ = 1024;
};

// The id of the most recently defined value in `atom`. Bounds only mention earlier values.
int newest_value(const Atom& atom) {
  int newest = -1;
  Expr(atom).for_each_value([&](Val value) {
    if (value->role == Role::loop) newest = std::max(newest, value->id);
  });
  return newest;
}

// One attempt at a proof. It replaces atoms by their bounds, innermost loop first, until the
// intervals or a known fact settle the question.
class Proof {
 public:
  Proof(const std::vector<Expr>& facts, const Expr& goal) : facts_(facts) {
    goal.for_each_value([&](Val value) {
      if (value->role != Role::loop) return;
      assume_positive(value->end - value->begin);
      extents_.push_back(value->end - value->begin);
    });
  }

  bool holds(const Expr& expr) {
    if (--budget_ < 0) return false;
    const Interval bounds = range(expr);
    if (bounds.low >= 0) return true;
    if (bounds.high < 0) return false;
    const Atom* atom = pick_atom(expr);
    const bool loop_free = !atom || newest_value(*atom) < 0;
    if (loop_free &&
        std::ranges::any_of(facts_, [&](const Expr& fact) { return follows(expr, fact); })) {
      return true;
    }
    return atom && eliminate(expr, *atom);
  }

 private:
  // A loop whose index is in use has run, so the factors of its extent are not zero.
  void assume_positive(const Expr& expr) {
    if (const Atom* atom = expr.as_atom(); atom && atom->kind == Atom::Kind::min) {
      assume_positive(atom->lhs());
      assume_positive(atom->rhs());
    }
    if (expr.constant_term() > 0) return;
    const Term* only = nullptr;
    for (const Term& term : expr.terms()) {
      if (range(Expr(term)).high <= 0) continue;
      if (only) return;
      only = &term;
    }
    if (!only) return;
    for (const Atom& factor : only->factors) {
      if (RangeFinder().range_of(factor).low >= 0) positive_.push_back(factor);
    }
  }

  // A requirement that binds only if a loop runs has the factor `min(extent, 1)`.
  bool follows(const Expr& expr, const Expr& fact) const {
    const auto is_one = [&](const Atom& atom) {
      return atom.kind == Atom::Kind::min && atom.lhs() == 1 &&
             std::ranges::count(extents_, atom.rhs()) > 0;
    };
    if (std::ranges::none_of(fact.terms(), [&](const Term& term) {
          return std::ranges::any_of(term.factors, is_one);
        }))
      return RangeFinder().difference(expr, fact).low >= 0;
    Expr sum = fact.constant_term();
    for (Term term : fact.terms()) {
      std::erase_if(term.factors, is_one);
      sum = sum + (term.factors.empty() ? Expr(term.coefficient) : Expr(term));
    }
    return range(expr - sum).low >= 0;
  }

  bool is_positive(const Expr& expr) {
    if (expr.terms().size() == 1 && expr.constant_term() == 0 && expr.terms()[0].coefficient > 0 &&
        std::ranges::all_of(expr.terms()[0].factors, [&](const Atom& factor) {
          return std::ranges::find(positive_, factor) != positive_.end();
        })) {
      return true;
    }
    return holds(expr - 1);
  }

  static const Atom* pick_atom(const Expr& expr) {
    const Atom* best = nullptr;
    std::pair<int, bool> best_rank;
    for (const Term& term : expr.terms()) {
      for (const Atom& atom : term.factors) {
        const bool compound = atom.kind != Atom::Kind::value;
        if (!compound && atom.value->role != Role::loop) continue;
        const std::pair rank{newest_value(atom), compound};
        if (!best || rank > best_rank) {
          best = &atom;
          best_rank = rank;
        }
      }
    }
    return best;
  }

  bool eliminate(const Expr& expr, const Atom& atom) {
    std::vector<Expr> with_atom;
    std::vector<Expr> others{expr.constant_term()};
    for (Term term : expr.terms()) {
      const auto count = std::erase(term.factors, atom);
      if (count > 1) return false;
      (count == 1 ? with_atom : others)
          .push_back(term.factors.empty() ? Expr(term.coefficient) : Expr(std::move(term)));
    }
    const Expr scale = sum_of(std::move(with_atom));
    const Expr rest = sum_of(std::move(others));
    const bool rising = range(scale).high > 0 && holds(scale);
    if (!rising && !holds(-scale)) return false;
    const auto holds_at = [&](const Expr& bound) { return holds(scale * bound + rest); };

    if (atom.kind == Atom::Kind::value)
      return holds_at(rising ? atom.value->begin : atom.value->end - 1);
    const Expr& a = atom.lhs();
    const Expr& b = atom.rhs();
    if (atom.kind == Atom::Kind::min || atom.kind == Atom::Kind::max) {
      const bool needs_both = rising == (atom.kind == Atom::Kind::min);
      return needs_both ? holds_at(a) && holds_at(b) : holds_at(a) || holds_at(b);
    }
    if (!is_positive(b)) return false;
    if (atom.kind == Atom::Kind::mod) return holds_at(rising ? Expr(0) : b - 1);
    // Multiplied through by b, with a - b < b * floordiv(a, b) <= a.
    return holds(scale * (rising ? a - b + 1 : a) + b * rest + b - 1);
  }

  const std::vector<Expr>& facts_;
  std::vector<Atom> positive_;
  std::vector<Expr> extents_;  // of the loops in the goal
  int budget_ = 200;  // steps; nested minima and maxima would otherwise take exponential time
};

}  // namespace

Interval operator*(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({saturating_mul(a.low, b.low), saturating_mul(a.low, b.high),
                   saturating_mul(a.high, b.low), saturating_mul(a.high, b.high)});
  return {low, high};
}

Interval operator+(Interval a, Interval b) {
  const auto add = [](std::int64_t x, std::int64_t y, std::int64_t unknown) {
    std::int64_t sum = 0;
    return is_infinite(x) || is_infinite(y) || __builtin_add_overflow(x, y, &sum) ? unknown : sum;
  };
  return {add(a.low, b.low, kNoLow), add(a.high, b.high, kNoHigh)};
}

Interval range(const Expr& expr) { return RangeFinder().range(expr); }

Prover::Prover(const Function& function) {
  for (const Requirement& requirement : function.requirements) {
    if (requirement.relation == Relation::multiple_of) continue;
    facts_.push_back(requirement.rhs - requirement.lhs);
    if (requirement.relation == Relation::equal)
      facts_.push_back(requirement.lhs - requirement.rhs);
  }
}

bool Prover::non_negative(const Expr& expr) const {
  if (const auto constant = expr.as_constant()) return *constant >= 0;
  try {
    return Proof(facts_, expr).holds(expr);
  } catch (const Error&) {
    return false;  // a step of the proof overflowed
  }
}

bool Prover::within(const Expr& index, const Expr& size) const {
  if (non_negative(index) && non_negative(size - 1 - index)) return true;

  // Bounds lose track of a remainder, as in `i + 1 - 2 * (i % 2)`, but a short loop can be tried.
  constexpr std::int64_t kMostTries = 1024;
  Val loop = nullptr;
  bool has_one_value = true;
  index.for_each_value([&](Val value) {
    has_one_value &= !loop || loop == value;
    loop = value;
  });
  if (!loop || !has_one_value || loop->role != Role::loop || count_divisions(index) == 0 ||
      !range(index).is_bounded())
    return false;
  const Interval steps = range(loop);
  if (steps.low < 0 || steps.high >= kMostTries) return false;
  const std::int64_t least_size = range(size).low;
  for (std::int64_t step = steps.low; step <= steps.high; ++step) {
    const std::int64_t value = index.evaluate([&](Val) { return step; });
    if (value < 0 || value >= least_size) return false;
  }
  return true;
}

}  // namespace kiln::ir
