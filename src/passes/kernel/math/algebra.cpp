#include "passes/kernel/math/algebra.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace kiln::passes::math {
namespace {

Num compare(Opcode on_floats, Opcode on_integers, Num a, Num b) {
  return apply(is_float((a.is_literal() ? b : a).type()) ? on_floats : on_integers, {a, b});
}

ir::Vals values_of(const Nums& nums) {
  ir::Vals values;
  for (const Num& num : nums) values.push_back(num.value());
  return values;
}

Nums wrap_all(Num peer, std::span<const ir::Val> values) {
  Nums nums;
  for (const ir::Val value : values) nums.push_back(peer.wrap(value));
  return nums;
}

}  // namespace

Num Num::typed(Num other) const {
  if (!other.is_literal()) return other;
  if (const auto* real = std::get_if<double>(&other.content_))
    return wrap(builder().real(type(), *real));
  const auto whole = std::get<std::int64_t>(other.content_);
  return is_float(type()) ? typed(static_cast<double>(whole))
                          : wrap(builder().integer(type(), whole));
}

double Format::min_normal() const { return two_to(1 - bias); }

Format format_of(DType type) {
  switch (type) {
    case f16: return {10, 15};
    case bf16: return {7, 127};
    case f32: return {23, 127};
    case f8E4M3FN: return {3, 7, false};
    case f8E4M3FNUZ: return {3, 8, false, false};
    case f8E5M2: return {2, 15};
    case f8E5M2FNUZ: return {2, 16, false, false};
    default: return {52, 1023};
  }
}

double two_to(int exponent) { return std::ldexp(1.0, exponent); }

Num apply(Opcode code, std::initializer_list<Num> operands) {
  // Searching from the end passes over the condition of a select.
  const Num peer = *std::find_if(std::rbegin(operands), std::rend(operands),
                                 [](const Num& operand) { return !operand.is_literal(); });
  ir::Vals values;
  for (const Num& operand : operands) values.push_back(peer.typed(operand).value());
  return peer.wrap(peer.builder().scalar(code, std::move(values)));
}

Num operator+(Num a, Num b) { return apply(Opcode::add, {a, b}); }
Num operator-(Num a, Num b) { return apply(Opcode::sub, {a, b}); }
Num operator*(Num a, Num b) { return apply(Opcode::mul, {a, b}); }
Num operator/(Num a, Num b) { return apply(Opcode::div, {a, b}); }
Num operator-(Num a) { return apply(Opcode::neg, {a}); }

Num operator&(Num a, Num b) { return apply(Opcode::bit_and, {a, b}); }
Num operator|(Num a, Num b) { return apply(Opcode::bit_or, {a, b}); }
Num operator^(Num a, Num b) { return apply(Opcode::bit_xor, {a, b}); }
Num operator!(Num a) { return a ^ 1; }
Num operator<<(Num a, Num b) { return apply(Opcode::shl, {a, b}); }
Num operator>>(Num a, Num b) { return apply(Opcode::lshr, {a, b}); }

Num operator==(Num a, Num b) { return compare(Opcode::oeq, Opcode::eq, a, b); }
Num operator!=(Num a, Num b) { return compare(Opcode::one, Opcode::ne, a, b); }
Num operator<(Num a, Num b) { return compare(Opcode::olt, Opcode::slt, a, b); }
Num operator<=(Num a, Num b) { return compare(Opcode::ole, Opcode::sle, a, b); }
Num operator>(Num a, Num b) { return compare(Opcode::ogt, Opcode::sgt, a, b); }
Num operator>=(Num a, Num b) { return compare(Opcode::oge, Opcode::sge, a, b); }

Num select(Num condition, Num if_true, Num if_false) {
  return apply(Opcode::select, {condition, if_true, if_false});
}

Num abs(Num x) { return apply(Opcode::abs, {x}); }
Num sqrt(Num x) { return apply(Opcode::sqrt, {x}); }
Num copysign(Num magnitude, Num sign) { return apply(Opcode::copysign, {magnitude, sign}); }
Num is_nan(Num x) { return !apply(Opcode::ord, {x, x}); }
Num is_finite(Num x) { return abs(x) < kInfinity; }
Num has_sign_bit(Num x) { return x.bits() < 0; }

Num at_least(Num x, Num low) { return select(x < low, low, x); }
Num at_most(Num x, Num high) { return select(x > high, high, x); }
Num clamp(Num x, Num low, Num high) { return at_most(at_least(x, low), high); }

Num mul_add(Num a, Num b, Num c) {
  return a.target().has_fma ? apply(Opcode::fma, {a, b, c}) : a * b + c;
}

Num polynomial(Num x, std::span<const double> coefficients, double factor) {
  Num sum = coefficients.back() * factor;
  for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next)
    sum = mul_add(x, sum, *next * factor);
  return sum;
}

Num exponent_field(Num x) { return x.bits() & x.typed(kInfinity).bits(); }

double rounding_shift(DType type) { return 1.5 * two_to(format_of(type).mantissa_bits); }

Nums if_rare(Num condition, const Nums& fallbacks, const std::function<Nums()>& rare) {
  return wrap_all(condition, condition.builder().if_else(condition.value(), values_of(fallbacks),
                                                         [&] { return values_of(rare()); }));
}

Nums repeat(int count, const Nums& initial,
            const std::function<Nums(Num index, const Nums& carried)>& step) {
  const Num peer = initial.front();
  const auto body = [&](ir::Val index, std::span<const ir::Val> carried) {
    return values_of(step(peer.wrap(index), wrap_all(peer, carried)));
  };
  return wrap_all(peer, peer.builder().for_loop(0, count, 1, values_of(initial), body));
}

}  // namespace kiln::passes::math
