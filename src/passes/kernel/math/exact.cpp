// Operations that have one right answer, built from the instructions that every target has.
#include <utility>

#include "ir/bounds.h"
#include "ir/fold.h"
#include "passes/kernel/math/formulas.h"

namespace kiln::passes::math {
namespace {

// `rem` finds this many bits of its quotient at a time.
constexpr int kQuotientBits = 23;

// A number held as the sum of a rounded part and what the rounding lost.
struct Pair {
  Num high;
  Num low;
};

Pair exact_sum(Num a, Num b) {
  const Num sum = a + b;
  const Num b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

// For f64 operands near 1.
Pair exact_product(Num a, Num b) {
  const auto halves = [](Num x) {
    const Num spread = x * (two_to(27) + 1);
    const Num high = spread - (spread - x);
    return Pair{high, x - high};
  };
  const Pair p = halves(a);
  const Pair q = halves(b);
  const Num product = a * b;
  const Num first = p.high * q.high - product;
  return {product, first + p.high * q.low + p.low * q.high + p.low * q.low};
}

// A finite f64 other than zero, as mantissa * 2^exponent with 1 <= |mantissa| < 2.
struct Normalized {
  Num mantissa;
  Num exponent;  // an i64
};

Normalized normalize(Num x) {
  const Format format = format_of(f64);
  const Num is_subnormal = abs(x) < format.min_normal();
  const Num normal = select(is_subnormal, x * two_to(64), x);
  const Num field = exponent_field(normal);
  const Num bias = select(is_subnormal, field.typed(format.bias + 64), format.bias);
  return {((normal.bits() ^ field) | x.typed(1).bits()).as(f64),
          (field >> format.mantissa_bits) - bias};
}

// x * 2^exponent in f64. It rounds once if x is near 1, or if the exponent is positive.
Num times_two_to(Num x, Num exponent) {
  const Format format = format_of(f64);
  const auto power = [&](Num n) { return ((n + format.bias) << format.mantissa_bits).as(f64); };
  const Num bounded = clamp(exponent, -1200, 1200);
  const Num half = apply(Opcode::ashr, {bounded, 1});
  return x * power(half) * power(bounded - half);
}

Num is_finite_and_nonzero(Num x) { return is_finite(x) & (x != 0); }

// Rounds (sum.high + sum.low) * 2^exponent once, even if the result is subnormal.
Num scale_pair(Pair sum, Num exponent) {
  const Normalized high = normalize(sum.high);
  const Num total = exponent + high.exponent;
  // The low part matters only if the high part alone lands halfway between two subnormals.
  const Num lost = high.mantissa - times_two_to(times_two_to(high.mantissa, total), 0 - total);
  const Num is_tie = abs(lost) == times_two_to(lost.typed(1), -1075 - total);
  const Num nudged = high.mantissa + copysign(lost, sum.low);
  const Num mantissa = select(is_tie & (sum.low != 0), nudged, high.mantissa);
  return select(sum.high == 0, sum.high, copysign(times_two_to(mantissa, total), sum.high));
}

// Works on the mantissas, where nothing overflows or underflows.
Num emulate_f64_fma(Num a, Num b, Num c) {
  // Beyond this difference in exponents, the smaller term only breaks ties.
  constexpr int kFar = 200;
  const Normalized x = normalize(a);
  const Normalized y = normalize(b);
  const Normalized z = normalize(c);
  const Num exponent = x.exponent + y.exponent;
  const Num gap = z.exponent - exponent;
  const Pair product = exact_product(x.mantissa, y.mantissa);
  const Pair upper = exact_sum(product.high, times_two_to(z.mantissa, clamp(gap, -kFar, kFar)));
  const Pair lower = exact_sum(upper.low, product.low);
  Num result = scale_pair(exact_sum(upper.high, round_to_odd(lower.high, lower.low)), exponent);
  result = select((gap > kFar) | !is_finite(c), c, result);
  result = select(c == 0, a * b, result);
  const Num factors_are_ordinary = is_finite_and_nonzero(a) & is_finite_and_nonzero(b);
  return select(factors_are_ordinary, result, a * b + c);
}

// The remainder of positive f64 numbers whose quotient is at most 2^kQuotientBits. The quotient
// times either half of the divisor is exact.
Num short_remainder(Num dividend, Num divisor) {
  const Num quotient = floor(dividend / divisor);
  const Num high = (divisor.bits() & -(1 << 26)).as(f64);
  const Num left = dividend - quotient * high - quotient * (divisor - high);
  return select(left < 0, left + divisor, left);
}

}  // namespace

Num round_to_odd(Num nearest, Num error) {
  const Num bits = nearest.bits();
  const Num went_up = has_sign_bit(nearest) ^ (error < 0);
  return select(error != 0, select(went_up, bits - 1, bits) | 1, bits).as(nearest.type());
}

// An i64 is usually a position or a count, and as an i32 it converts a whole vector at a time.
Num convert(Opcode code, Num x, DType to) {
  const auto direct = [&] { return Nums{x.convert(code, to)}; };
  if (!x.target().converts_i64_lane_by_lane) return direct()[0];
  if (code == Opcode::fptosi && to == i64) {
    return if_rare(!(abs(x) < two_to(31)), {x.convert(code, i32).convert(Opcode::sext, i64)},
                   direct)[0];
  }
  if (code != Opcode::sitofp || x.type() != i64) return direct()[0];
  const Num narrow = x.convert(Opcode::itrunc, i32);
  const ir::Interval bounds = ir::range(ir::lift_arithmetic(x.value()));
  if (std::in_range<std::int32_t>(bounds.low) && std::in_range<std::int32_t>(bounds.high))
    return narrow.convert(code, to);
  return if_rare(narrow.convert(Opcode::sext, i64) != x, {narrow.convert(code, to)}, direct)[0];
}

Num roundeven(Num x) {
  if (x.target().has_rounding) return apply(Opcode::roundeven, {x});
  const double always_whole = two_to(format_of(x.type()).mantissa_bits);
  return select(abs(x) < always_whole, copysign(abs(x) + always_whole - always_whole, x), x);
}

Num floor(Num x) {
  if (x.target().has_rounding) return apply(Opcode::floor, {x});
  const Num nearest = roundeven(x);
  return select(nearest > x, nearest - 1, nearest);
}

Num ceil(Num x) { return x.target().has_rounding ? apply(Opcode::ceil, {x}) : -floor(-x); }

Num trunc(Num x) {
  return x.target().has_rounding ? apply(Opcode::trunc, {x}) : copysign(floor(abs(x)), x);
}

Num round(Num x) {
  // Adding a whole half would carry the float just below a half up to 1.
  const double almost_half = 0.5 - two_to(-format_of(x.type()).mantissa_bits - 2);
  return trunc(x + copysign(almost_half, x));
}

Num scale(Num x, Num exponent) {
  if (x.target().has_scale) return apply(Opcode::scale, {x, exponent});
  const Normalized parts = normalize(x.cast(f64));
  const Num whole = clamp(exponent, -4096, 4096).convert(Opcode::fptosi, i64);
  const Num scaled = times_two_to(parts.mantissa, parts.exponent + whole).cast(x.type());
  return select(is_nan(exponent), exponent, select(is_finite_and_nonzero(x), scaled, x));
}

Num fma(Num a, Num b, Num c) {
  if (a.target().has_fma) return apply(Opcode::fma, {a, b, c});
  if (a.type() == f64) return emulate_f64_fma(a, b, c);
  const Num product = a.cast(f64) * b.cast(f64);
  const Pair sum = exact_sum(product, c.cast(f64));
  return round_to_odd(sum.high, sum.low).cast(f32);
}

Num rem(Num a, Num b) {
  const Format format = format_of(a.type());
  const Num dividend = abs(a).cast(f64);
  const Num divisor = abs(b).cast(f64);
  const Num is_long = dividend >= divisor * two_to(kQuotientBits);
  const Num shortened = if_rare(is_long, {dividend}, [&] {
    // Long division, by multiples of the divisor that fall from the type's largest exponent.
    const int steps = (2 * format.bias + format.mantissa_bits) / kQuotientBits + 1;
    const Num largest = normalize(divisor).mantissa * two_to(format.bias);
    const Nums last = repeat(steps, {dividend, largest}, [&](Num, const Nums& carried) {
      const Num multiple = at_least(carried[1], divisor);
      return Nums{short_remainder(carried[0], multiple), multiple * two_to(-kQuotientBits)};
    });
    return Nums{last[0]};
  })[0];
  const Num left = short_remainder(shortened, divisor).cast(a.type());
  return select(dividend < divisor, a, copysign(left, a));
}

Num div_recip(Num a, Num b) {
  const double least = format_of(b.type()).min_normal();
  if (a.target().chip) {
    // A GPU would branch for each element, so it scales both into range instead.
    const Num scale = select(abs(b) > 1 / least, b.typed(0x1p-64),
                             select(abs(b) <= least / 4, b.typed(0x1p64), 1));
    return (a * scale) * (1 / (b * scale));
  }
  const Num inverse = 1 / b;
  const Num is_normal = (abs(inverse) >= least) & is_finite(inverse);
  return if_rare(!is_normal, {a * inverse}, [&] { return Nums{a / b}; })[0];
}

Num ipow(Num base, Num exponent) {
  const auto step = [](Num, const Nums& carried) {
    const Num product = carried[0];
    const Num square = carried[1];
    const Num left = carried[2];
    return Nums{select((left & 1) != 0, product * square, product), square * square, left >> 1};
  };
  Nums state = {base.typed(1), base, exponent};
  const int width = ir::bit_width(base.type());
  if (const auto known = exponent.value()->as_constant()) {
    for (std::uint64_t left = known->bits; left != 0; left >>= 1) state = step(0, state);
  } else {
    state = repeat(width, state, step);
  }
  return select((exponent < 0) & (base != 1) & (base != -1), 0, state[0]);
}

}  // namespace kiln::passes::math
