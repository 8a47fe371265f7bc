#include "passes/tile/mask_bounds.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_set>

namespace kiln::passes {
namespace {

using namespace ir;

// The integers met when counting up from `low` to `high`, which may wrap around on the way.
struct IntegerSpan {
  Val low;
  Val high;
  double most_steps = 0;
};
using MaybeSpan = std::optional<IntegerSpan>;

// What an i1 may be. For a float: whether it may be anything but -inf.
struct Outcomes {
  Val may_hold;
  Val may_fail;
};

class MaskBounds {
  using enum Opcode;

 public:
  MaskBounds(Builder& builder, const Region& score,
             const std::unordered_map<Val, LoopRange>& ranges,
             const std::function<Val(Val)>& evaluate)
      : b(builder), evaluate_(evaluate), ranges_(ranges), yes_(b.integer(i1, 1)), is_sound_(yes_) {
    for (const auto& [loop, range] : ranges) varying_.insert(loop);
    for (const Op* op : score.ops) {
      // A loop is too dear to run for each block.
      bool varies = !op->loops.empty();
      for_each_use(*op, [&](Val used) { varies |= varying_.contains(used); });
      if (!varies) continue;
      varying_.insert(op->results.begin(), op->results.end());
      if (op->results.size() != 1) continue;
      const Val result = op->result();
      if (is_float(result->element()) &&
          (op->code == read || std::ranges::any_of(op->operands, [&](Val operand) {
             return biases_.contains(operand);
           })))
        biases_.insert(result);
      if (result->element() == i1 || is_float(result->element())) {
        outcomes_.emplace(result, result->element() == i1 ? decide(*op) : follow_infinity(*op));
      } else if (const MaybeSpan span = fitting(bound(*op))) {
        spans_.emplace(result, *span);
      }
    }
  }

  Val may_be_unmasked(Val score) {
    return either(outcomes(score).may_hold, b.logical_not(is_sound_));
  }

 private:
  Val both(Val x, Val y) { return b.scalar(bit_and, {x, y}); }
  Val either(Val x, Val y) { return b.scalar(bit_or, {x, y}); }

  // ---- Integers ----

  MaybeSpan span(Val value) {
    if (const auto loop = ranges_.find(value); loop != ranges_.end()) {
      const LoopRange& range = loop->second;
      return IntegerSpan{b.index(range.first), b.index(range.last), range.most_steps};
    }
    if (!varying_.contains(value)) return IntegerSpan{evaluate_(value), evaluate_(value)};
    const auto found = spans_.find(value);
    return found == spans_.end() ? std::nullopt : MaybeSpan(found->second);
  }

  // A span that could go all the way round says nothing.
  static MaybeSpan fitting(MaybeSpan x) {
    return x && x->most_steps < std::exp2(bit_width(x->low->element()) - 1) ? x : std::nullopt;
  }

  // Blocks in which a span wraps are never skipped.
  MaybeSpan ordered(MaybeSpan x, Opcode at_most = sle) {
    if (x) is_sound_ = both(is_sound_, b.scalar(at_most, {x->low, x->high}));
    return x;
  }

  // For an operation that rises with both operands, and no faster than they do together.
  MaybeSpan rising(Opcode code, MaybeSpan x, MaybeSpan y) {
    if (!x || !y) return std::nullopt;
    return fitting(IntegerSpan{b.scalar(code, {x->low, y->low}), b.scalar(code, {x->high, y->high}),
                               x->most_steps + y->most_steps});
  }

  MaybeSpan scaled(MaybeSpan x, std::int64_t operand) {
    if (!x) return x;
    if (operand < 0) std::swap(x->low, x->high);
    const Val by = b.integer(x->low->element(), operand);
    return fitting(IntegerSpan{b.scalar(mul, {x->low, by}), b.scalar(mul, {x->high, by}),
                               x->most_steps * std::abs(static_cast<double>(operand))});
  }

  MaybeSpan bound(const Atom& atom) {
    if (atom.kind == Atom::Kind::value) return span(atom.value);
    const MaybeSpan x = ordered(bound(atom.lhs()));
    const MaybeSpan y = ordered(bound(atom.rhs()));
    if (atom.kind == Atom::Kind::min) return rising(smin, x, y);
    if (atom.kind == Atom::Kind::max) return rising(smax, x, y);
    if (!x || !y || y->most_steps > 0) return std::nullopt;
    if (atom.kind == Atom::Kind::mod && x->most_steps > 0) return std::nullopt;
    is_sound_ = both(is_sound_, b.scalar(sgt, {y->low, b.integer(i64, 0)}));
    return IntegerSpan{b.index(apply(atom.kind, x->low, y->low)),
                       b.index(apply(atom.kind, x->high, y->low)), x->most_steps};
  }

  MaybeSpan product(MaybeSpan x, MaybeSpan y) {
    if (!x || !y) return std::nullopt;
    if (x->low == x->high && x->low->as_constant()) std::swap(x, y);
    if (y->low == y->high && y->low->as_constant())
      return scaled(x, y->low->as_constant()->as_signed());
    return x->most_steps + y->most_steps == 0 ? rising(mul, x, y) : std::nullopt;
  }

  MaybeSpan bound(const Expr& expr) {
    const auto just = [&](std::int64_t number) {
      return IntegerSpan{b.integer(i64, number), b.integer(i64, number)};
    };
    MaybeSpan sum = just(expr.constant_term());
    for (const Term& term : expr.terms()) {
      MaybeSpan part = just(term.coefficient);
      for (const Atom& atom : term.factors) part = product(part, bound(atom));
      sum = rising(add, sum, part);
    }
    return sum;
  }

  MaybeSpan bound(const Op& op) {
    const auto operand = [&](int position) { return span(op.operands[position]); };
    switch (op.code) {
      case index: return bound(op.indices[0]);
      case add: return rising(add, operand(0), operand(1));
      case sub: return rising(add, operand(0), scaled(operand(1), -1));
      case mul: return product(operand(0), operand(1));
      case smin:
      case smax: return rising(op.code, ordered(operand(0)), ordered(operand(1)));
      case sdiv:
      case udiv:
        if (const auto by = op.operands[1]->as_constant(); !by || by->as_signed() <= 0) return {};
        return rising(op.code, ordered(operand(0), op.code == sdiv ? sle : ule), operand(1));
      case sext:
      case zext:
      case itrunc: {
        const MaybeSpan x =
            op.code == itrunc ? operand(0) : ordered(operand(0), op.code == sext ? sle : ule);
        if (!x) return x;
        const DType to = op.result()->element();
        return IntegerSpan{b.convert(op.code, x->low, to), b.convert(op.code, x->high, to),
                           x->most_steps};
      }
      default: return std::nullopt;
    }
  }

  // ---- Conditions and scores ----

  Outcomes outcomes(Val value) {
    if (const auto found = outcomes_.find(value); found != outcomes_.end()) return found->second;
    if (varying_.contains(value)) return {yes_, yes_};
    if (value->element() == i1) return {evaluate_(value), b.logical_not(evaluate_(value))};
    const auto known = value->as_constant();
    return {b.integer(i1, !known || known->as_double() != -INFINITY), yes_};
  }

  // For `x < y`, or `x <= y`.
  Outcomes less(Val left, Val right, bool is_signed, bool or_equal) {
    const Opcode below = is_signed ? slt : ult;
    const Opcode at_most = is_signed ? sle : ule;
    const MaybeSpan x = ordered(span(left), at_most);
    const MaybeSpan y = ordered(span(right), at_most);
    if (!x || !y) return {yes_, yes_};
    return {b.scalar(or_equal ? at_most : below, {x->low, y->high}),
            b.scalar(or_equal ? below : at_most, {y->low, x->high})};
  }

  Outcomes choose(const Op& op) {
    const Outcomes condition = outcomes(op.operands[0]);
    const Outcomes x = outcomes(op.operands[1]);
    const Outcomes y = outcomes(op.operands[2]);
    return {either(both(condition.may_hold, x.may_hold), both(condition.may_fail, y.may_hold)),
            either(both(condition.may_hold, x.may_fail), both(condition.may_fail, y.may_fail))};
  }

  Outcomes decide(const Op& op) {
    if (op.code == select) return choose(op);
    if (!is_scalar_op(op.code) || op.operands.size() != 2) return {yes_, yes_};
    const Val left = op.operands[0];
    const Val right = op.operands[1];
    if (op.code == bit_and || op.code == bit_or || op.code == bit_xor) {
      const Outcomes x = outcomes(left);
      const Outcomes y = outcomes(right);
      if (op.code == bit_and) return {both(x.may_hold, y.may_hold), either(x.may_fail, y.may_fail)};
      if (op.code == bit_or) return {either(x.may_hold, y.may_hold), both(x.may_fail, y.may_fail)};
      return {either(both(x.may_hold, y.may_fail), both(x.may_fail, y.may_hold)),
              either(both(x.may_hold, y.may_hold), both(x.may_fail, y.may_fail))};
    }
    if (left->element() == i1) return {yes_, yes_};
    switch (op.code) {
      case slt:
      case sle: return less(left, right, true, op.code == sle);
      case sgt:
      case sge: return less(right, left, true, op.code == sge);
      case ult:
      case ule: return less(left, right, false, op.code == ule);
      case ugt:
      case uge: return less(right, left, false, op.code == uge);
      case eq:
      case ne: {
        const Outcomes x = less(left, right, true, true);
        const Outcomes y = less(right, left, true, true);
        const Outcomes equal{both(x.may_hold, y.may_hold), either(x.may_fail, y.may_fail)};
        return op.code == eq ? equal : Outcomes{equal.may_fail, equal.may_hold};
      }
      default: return {yes_, yes_};
    }
  }

  // Adding -inf removes a position, whatever its key was. A NaN in a bias must still show.
  Outcomes follow_infinity(const Op& op) {
    const auto kept = [&](int position) { return outcomes(op.operands[position]).may_hold; };
    const auto beside = [&](int position, Val is_kept) {
      return biases_.contains(op.operands[position]) ? yes_ : is_kept;
    };
    const auto by_positive = [&] {
      const auto operand = op.operands[1]->as_constant();
      return operand && operand->as_double() > 0 && std::isfinite(operand->as_double()) ? kept(0)
                                                                                        : yes_;
    };
    switch (op.code) {
      case select: return choose(op);
      case add: return {both(beside(1, kept(0)), beside(0, kept(1))), yes_};
      case sub: return {beside(1, kept(0)), yes_};
      case mul:
      case div:
      case div_recip: return {by_positive(), yes_};
      case fma: return {both(beside(2, by_positive()), beside(0, beside(1, kept(2)))), yes_};
      case fcast: return {size_of(op.result()->element()) > 1 ? kept(0) : yes_, yes_};
      default: return {yes_, yes_};
    }
  }

  Builder& b;
  const std::function<Val(Val)>& evaluate_;
  const std::unordered_map<Val, LoopRange>& ranges_;
  Val yes_;
  Val is_sound_;
  std::unordered_set<Val> varying_;
  std::unordered_set<Val>
      biases_;  // floats that are read for each position, outside the dot product
  std::unordered_map<Val, IntegerSpan> spans_;
  std::unordered_map<Val, Outcomes> outcomes_;
};

}  // namespace

Val may_be_unmasked(Builder& b, const Region& score,
                    const std::unordered_map<Val, LoopRange>& ranges,
                    const std::function<Val(Val)>& evaluate) {
  return MaskBounds(b, score, ranges, evaluate).may_be_unmasked(score.yields[0]);
}

}  // namespace kiln::passes
