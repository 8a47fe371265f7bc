#include "ir/fold.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/bounds.h"
#include "ir/builder.h"
#include "ir/combiner.h"

namespace kiln::ir {
namespace {

// Lifting gives up beyond these, which keeps coefficients from overflowing.
constexpr int kLiftDepth = 6;
constexpr int kLiftFloatDepth = 10;
constexpr int kLiftAtoms = 256;
constexpr std::int64_t kLiftLimit = std::int64_t{1} << 40;

bool is_all_ones(Val value) {
  return value->as_constant() == Scalar::integer(value->element(), -1);
}

bool is_zero_bits(Val value) { return value->as_constant() == Scalar{value->element(), 0}; }

Expr lift(Val value, int depth) {
  const Op* op = value->def;
  if (!op || depth == 0) return value;
  if (const auto constant = value->as_constant()) {
    const std::int64_t number = constant->as_signed();
    return -kLiftLimit < number && number < kLiftLimit ? Expr(number) : Expr(value);
  }
  if (op->code == Opcode::index) return op->indices[0];
  if (!is_scalar_op(op->code) || op->operands.size() != 2) return value;

  const Expr a = lift(op->operands[0], depth - 1);
  const Expr b = lift(op->operands[1], depth - 1);
  // Sums and products agree with true integers modulo 2^64; the rest only if nothing has wrapped.
  const bool exact = range(a).is_bounded() && range(b).is_bounded();
  const bool plain_division = exact && range(a).low >= 0 && range(b).low > 0;
  switch (op->code) {
    case Opcode::add: return a + b;
    case Opcode::sub: return a - b;
    case Opcode::mul: return a * b;
    case Opcode::smin: return exact ? min(a, b) : value;
    case Opcode::smax: return exact ? max(a, b) : value;
    case Opcode::sdiv:
    case Opcode::udiv: return plain_division ? floordiv(a, b) : value;
    case Opcode::srem:
    case Opcode::urem: return plain_division ? mod(a, b) : value;
    default: return value;
  }
}

Expr lift(Val value) {
  try {
    return lift(value, kLiftDepth);
  } catch (const Error&) {
    return value;  // the arithmetic is meant to wrap
  }
}

// Settles comparisons of indices, such as the `i < 0` with which frontends wrap negative
// subscripts.
std::optional<bool> compare_indices(Opcode code, Val x, Val y) {
  if (x->type != Type::scalar(i64)) return std::nullopt;
  Expr a = lift(x);
  Expr b = lift(y);
  if (!range(a).is_bounded() || !range(b).is_bounded()) return std::nullopt;
  using enum Opcode;
  const bool is_unsigned = code == ult || code == ule || code == ugt || code == uge;
  if (code == ult && range(a).high < 0 && range(b).low >= 0) return false;
  if (is_unsigned && (range(a).low < 0 || range(b).low < 0)) return std::nullopt;
  if (code == sgt || code == sge || code == ugt || code == uge) std::swap(a, b);
  const Prover prover;
  if (code == eq || code == ne) {
    if (a == b) return code == eq;
    if (prover.non_negative(a - b - 1) || prover.non_negative(b - a - 1)) return code == ne;
    return std::nullopt;
  }
  const Expr slack = b - a - (code == slt || code == sgt || code == ult || code == ugt ? 1 : 0);
  if (prover.non_negative(slack)) return true;
  if (prover.non_negative(-slack - 1)) return false;
  return std::nullopt;
}

// Whether `condition` fails only where `element` is a read out of range, and so zero. Padding with
// zeros thus becomes a plain read.
bool only_checks_range(Builder& builder, Val condition, Val element) {
  if (!element->is(Opcode::read) || element->def->is_checked) return false;
  Vals checks;
  for (const Expr& size : element->def->operands[0]->type.shape)
    checks.push_back(builder.in_range(element->def->indices[checks.size()], size));
  Vals conditions{condition};
  for (std::size_t k = 0; k < conditions.size() && k < 2 * checks.size(); ++k) {
    if (conditions[k]->is(Opcode::bit_and))
      std::ranges::copy(conditions[k]->def->operands, std::back_inserter(conditions));
  }
  return conditions.size() < 2 * checks.size() && std::ranges::all_of(
                                                      conditions,
                                                      [&](Val part) {
                                                        return part->is(Opcode::bit_and) ||
                                                               std::ranges::count(checks, part) > 0;
                                                      });
}

Val fold_select(Builder& builder, Val condition, Val if_true, Val if_false) {
  if (const auto known = condition->as_constant()) return known->bits ? if_true : if_false;
  if (if_true == if_false) return if_true;
  if (if_true->type == condition->type && is_all_ones(if_true) && is_zero_bits(if_false))
    return condition;
  if (if_true->is(Opcode::select) && if_true->def->operands[0] == condition)
    return builder.select(condition, if_true->def->operands[1], if_false);
  if (is_zero_bits(if_false) && only_checks_range(builder, condition, if_true)) return if_true;
  // Frontends write `size == 1 ? 0 : i` for an axis that may be broadcast. With i < size, it is i.
  if (condition->is(Opcode::eq) && is_zero_bits(if_true) && if_false->role == Role::loop &&
      if_false->begin == 0 && condition->def->operands[1]->as_constant() == Scalar{i64, 1} &&
      lift(condition->def->operands[0]) == if_false->end) {
    return if_false;
  }
  if (condition->is(Opcode::bit_xor) && is_all_ones(condition->def->operands[1])) {
    return builder.select(condition->def->operands[0], if_false, if_true);
  }
  return nullptr;
}

// Small whole powers become products, which stay within the 4 ULP that `pow` is allowed.
Val fold_power(Builder& builder, Val base, double exponent) {
  if (exponent == 0) return builder.real(base->element(), 1);
  if (exponent == 1) return base;
  if (exponent == 2) return builder.scalar(Opcode::mul, {base, base});
  if (exponent == -1) return builder.scalar(Opcode::div, {builder.real(base->element(), 1), base});
  if (exponent == 3 && !is_small_float(base->element())) {
    return builder.scalar(Opcode::mul, {fold_power(builder, base, 2), base});
  }
  return nullptr;
}

// Dividing by a power of two is multiplying by its reciprocal.
Val fold_division(Builder& builder, Val dividend, Scalar divisor) {
  int exponent = 0;
  if (is_small_float(divisor.type) || std::frexp(divisor.as_double(), &exponent) != 0.5 ||
      std::abs(exponent) > 100) {
    return nullptr;
  }
  return builder.scalar(Opcode::mul,
                        {dividend, builder.real(divisor.type, 1 / divisor.as_double())});
}

Val fold_with_constant(Builder& builder, Opcode code, Val a, Val b, Scalar known) {
  using enum Opcode;
  switch (code) {
    case pow: return fold_power(builder, a, known.as_double());
    case powi: return fold_power(builder, a, static_cast<double>(known.as_signed()));
    case div:
    case div_recip: return fold_division(builder, a, known);
    case sub:
    case shl:
    case lshr:
    case ashr: return is_zero_bits(b) ? a : nullptr;
    case maxnum:
    case minnum: return nullptr;
    default: break;
  }
  if (is_arg_combiner(code) || !is_combiner(code, known.type)) return nullptr;
  if (known == identity(code, known.type)) return a;
  const bool absorbs =
      (code == bit_or && is_all_ones(b)) ||
      ((code == bit_and || code == mul) && !is_float(known.type) && is_zero_bits(b));
  return absorbs ? b : nullptr;
}

// A float that equals `numerator / denominator` with no rounding. The denominator is a power of
// two.
struct Fraction {
  Expr numerator;
  std::int64_t denominator = 1;
};

// Resizing an image computes its subscripts in floats, which is exact if the scale is a power of
// two.
std::optional<Fraction> lift_float(Val value, int depth) {
  constexpr std::int64_t kLargestNumerator = 1 << 24;  // f32 holds every integer up to here
  constexpr std::int64_t kLargestDenominator = 1 << 10;
  const Op* op = value->def;
  if (!op || depth == 0 || (value->type != Type::scalar(f32) && value->type != Type::scalar(f64)))
    return std::nullopt;
  const auto if_exact = [&](const Expr& numerator, std::int64_t denominator) {
    const Interval bounds = range(numerator);
    return bounds.low >= -kLargestNumerator && bounds.high <= kLargestNumerator &&
                   denominator <= kLargestDenominator
               ? std::optional(Fraction{numerator, denominator})
               : std::nullopt;
  };
  if (const auto constant = value->as_constant()) {
    for (std::int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
      const double scaled = constant->as_double() * static_cast<double>(denominator);
      if (std::abs(scaled) <= kLargestNumerator && scaled == std::floor(scaled))
        return Fraction{static_cast<std::int64_t>(scaled), denominator};
    }
    return std::nullopt;
  }
  using enum Opcode;
  if (op->code == sitofp && op->operands[0]->element() == i64) {
    const Expr whole = lift(op->operands[0]);
    return may_wrap(whole) ? std::nullopt : if_exact(whole, 1);
  }
  if (!std::ranges::count(std::array{floor, add, sub, mul, minimum, maximum}, op->code))
    return std::nullopt;
  const auto a = lift_float(op->operands[0], depth - 1);
  if (!a) return std::nullopt;
  if (op->code == floor) return Fraction{floordiv(a->numerator, a->denominator)};
  // Only a constant beside it keeps the expression short.
  const auto b = lift_float(op->operands[1], 1);
  if (!b || !b->numerator.as_constant()) return std::nullopt;
  if (op->code == mul)
    return if_exact(a->numerator * b->numerator, a->denominator * b->denominator);
  const std::int64_t common = std::max(a->denominator, b->denominator);
  const Expr x = a->numerator * (common / a->denominator);
  const Expr y = b->numerator * (common / b->denominator);
  return if_exact(op->code == add       ? x + y
                  : op->code == sub     ? x - y
                  : op->code == minimum ? min(x, y)
                                        : max(x, y),
                  common);
}

std::optional<Expr> lift_truncation(Val value) {
  try {
    // Truncation is the floor, except below zero.
    const auto exact = lift_float(value, kLiftFloatDepth);
    if (!exact || (exact->denominator > 1 && range(exact->numerator).low < 0)) return std::nullopt;
    const Expr whole = floordiv(exact->numerator, exact->denominator);
    return is_manageable(whole, kLiftAtoms, kMaxExprDepth) ? std::optional(whole) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // a coefficient overflows
  }
}

Val fold_conversion(Builder& builder, Opcode code, Val operand, DType result) {
  if (operand->element() == result) return operand;
  if (code == Opcode::fptosi && result == i64) {
    if (const auto whole = lift_truncation(operand)) return builder.index(*whole);
  }
  if (!operand->def || !is_scalar_op(operand->def->code)) return nullptr;
  const Opcode inner = operand->def->code;
  const Val source = operand->def->operands[0];
  if (code == Opcode::bitcast && inner == Opcode::bitcast)
    return builder.convert(code, source, result);
  const bool was_widened = inner == Opcode::sext || inner == Opcode::zext;
  if (code == Opcode::itrunc && was_widened)
    return builder.cast(source, result, /*is_signed=*/inner == Opcode::sext);
  return nullptr;
}

}  // namespace

void canonicalize_operands(Opcode code, Vals& operands) {
  const auto order = [](Val value) { return std::pair(value->is(Opcode::constant), value->id); };
  if (is_commutative(code) && order(operands[0]) > order(operands[1]))
    std::swap(operands[0], operands[1]);
}

Val fold_scalar(Builder& builder, Opcode code, const Vals& operands, DType result) {
  // A value must not depend on whether its operand happened to be visible as a constant.
  if (!is_approximate(code) &&
      std::ranges::all_of(operands, [](Val value) { return value->is(Opcode::constant); })) {
    std::vector<Scalar> constants;
    for (const Val operand : operands)
      constants.push_back({operand->element(), operand->def->bits});
    return builder.constant(evaluate(code, constants, result));
  }
  const ScalarOp& op = scalar_op(code);
  if (op.is_conversion()) return fold_conversion(builder, code, operands[0], result);
  if (code == Opcode::select) return fold_select(builder, operands[0], operands[1], operands[2]);
  if (op.arity != 2) return nullptr;
  if (op.types == TypeRule::compare_integers) {
    const auto known = compare_indices(code, operands[0], operands[1]);
    return known ? builder.integer(i1, *known) : nullptr;
  }
  if (const auto constant = operands[1]->as_constant()) {
    return fold_with_constant(builder, code, operands[0], operands[1], *constant);
  }
  const bool idempotent = code == Opcode::bit_and || code == Opcode::bit_or;
  return idempotent && operands[0] == operands[1] ? operands[0] : nullptr;
}

bool may_wrap(const Expr& expr) {
  bool uses_data = false;
  expr.for_each_value(
      [&](Val value) { uses_data |= value->role != Role::loop && value->role != Role::dimension; });
  return uses_data && !range(expr).is_bounded();
}

Expr lift_arithmetic(const Expr& expr) {
  Vals enclosed;  // in a quotient, remainder, minimum or maximum
  for (const Term& term : expr.terms()) {
    for (const Atom& atom : term.factors) {
      if (atom.operands) Expr(atom).for_each_value([&](Val value) { enclosed.push_back(value); });
    }
  }
  try {
    // Each pass lifts again, so a product could grow until no later arithmetic on it fits.
    const Expr whole = expr.substitute([&](Val value) {
      const Expr lifted = lift(value);
      return std::ranges::count(enclosed, value) > 0 && may_wrap(lifted) ? Expr(value) : lifted;
    });
    return is_manageable(whole, kLiftAtoms, kMaxExprDepth) ? whole : expr;
  } catch (const Error&) {
    return expr;
  }
}

}  // namespace kiln::ir
