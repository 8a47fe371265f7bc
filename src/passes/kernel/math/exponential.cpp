// Exponentials, logarithms and tanh. The f32 forms sit in the inner loops of softmax, losses and
// activations, so they spend the 4 ULP that they are allowed on fewer instructions.
#include <array>
#include <numbers>

#include "passes/kernel/math/formulas.h"

namespace kiln::passes::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

// exp(r) for |r| <= ln(2) / 2, to 9.2e-8.
constexpr std::array kExpF32 = {1.0,         0.999999702,  0.499991477,
                                0.166676477, 0.0418982469, 0.00828981958};

// 2^r for |r| <= 1/2, to 9.3e-8.
constexpr std::array kExp2F32 = {1.0,          0.693147004,   0.240222469,
                                 0.0555071123, 0.00967129413, 0.00132694072};

// expm1(r) / r for |r| <= ln(2) / 2, to 1.4e-8 and 3.2e-17.
constexpr std::array kExpm1F32 = {1.0,          0.49999997,    0.166665465,
                                  0.0416674353, 0.00836627278, 0.00138707086};
constexpr std::array kExpm1F64 = {1.0,
                                  0.5000000000000006,
                                  0.16666666666666588,
                                  0.04166666666657611,
                                  0.0083333333333899,
                                  0.0013888888931793842,
                                  0.0001984126971848372,
                                  2.4801504980763753e-05,
                                  2.755740773246076e-06,
                                  2.7626160583914677e-07,
                                  2.505381872667103e-08};

// tanh(r) / r in r^2, for |r| <= ln(2) / 4, to 5.6e-8 and 4.3e-18.
constexpr std::array kTanhF32 = {1.0, -0.33331266, 0.131102815};
constexpr std::array kTanhF64 = {1.0,
                                 -0.33333333333332477,
                                 0.13333333332778846,
                                 -0.053968252773562056,
                                 0.021869370086988242,
                                 -0.008857287824396787,
                                 0.003444579947344166};

// log(1 + f) / f where 1 + f is within a factor sqrt(2) of 1, to 3e-8.
constexpr std::array kLogF32 = {1.0,          -0.499999911, 0.333339453,  -0.250017732, 0.199622348,
                                -0.165703952, 0.149165004,  -0.143071741, 0.0873768106};

// log(1 + f) / s in s^2, where s = f / (2 + f), over the same range, to 1.4e-18.
constexpr std::array kLogF64 = {2.0,
                                0.6666666666666734,
                                0.39999999999416397,
                                0.2857142874201139,
                                0.22222198611129157,
                                0.18183562389276287,
                                0.15314099216050656,
                                0.14795471422827797};

// The whole number nearest to `x * factor`.
struct Octaves {
  Num count;
  Num power;  // 2^(count + offset) where that is normal, and 0 at the exponent below
};

Octaves octaves(Num x, double factor, int offset = 0) {
  const Format format = format_of(x.type());
  const double shift = rounding_shift(x.type()) + format.bias + offset;
  const Num shifted = factor == 1 ? x + shift : mul_add(x, factor, shift);
  return {shifted - shift, (shifted.bits() << format.mantissa_bits).as(x.type())};
}

// x - count * ln(2). The first part of ln(2) is short, so that its product is exact.
Num minus_octaves(Num x, Num count) {
  const double high = x.type() == f32 ? 0x1.62e4p-1 : 0x1.62e42fefa4p-1;
  const double low = x.type() == f32 ? 0x1.7f7d1cp-20 : -0x1.8432a1b0e2634p-43;
  return mul_add(count, -low, mul_add(count, -high, x));
}

enum class Base : std::uint8_t { e, two };

// factor * base^(x - count octaves)
Num within_octave(Base base, Num x, Num count, double factor) {
  const Num r = base == Base::e ? minus_octaves(x, count) : x - count;
  if (x.type() == f32) return polynomial(r, base == Base::e ? kExpF32 : kExp2F32, factor);
  const Num natural = base == Base::e ? r : r * ln2;
  return mul_add(natural, polynomial(natural, kExpm1F64, factor), factor);
}

// The second factor makes up for the rounding of the exponent. Such a target has multiply-adds, so
// the products in it are exact.
Num exp_through_exp2(Num x) {
  const Num power = x * log2e;
  return apply(Opcode::exp2, {power}) * select(abs(x) < 128, minus_octaves(x, power) + 1, 1);
}

Num exponential(Base base, Num x) {
  if (x.type() == f32 && x.target().has_exp2)
    return base == Base::e ? exp_through_exp2(x) : apply(Opcode::exp2, {x});
  const Format format = format_of(x.type());
  const double octave = base == Base::e ? ln2 : 1;
  const int precision = format.mantissa_bits + 1;
  const double overflows = (format.bias + 1.25) * octave;
  const double vanishes = -(format.bias + precision) * octave;
  if (x.target().has_scale) {
    // Intel's processors take a hundred cycles to underflow, so a masked score scales a zero.
    const Num finite = at_most(x, overflows);
    const Num count = octaves(finite, 1 / octave).count;
    return scale(select(x < vanishes, 0, within_octave(base, finite, count, 1)), count);
  }

  // The results span more exponents than one normal power of two can have. Raising the power by
  // `precision` reaches the subnormals and zero, which masks make common, at the cost of the
  // largest results, which are rare.
  const Num bounded = at_least(x, vanishes);
  const Octaves n = octaves(bounded, 1 / octave, precision);
  const Num fraction = within_octave(base, bounded, n.count, two_to(-precision));
  return if_rare(x > (format.bias - precision) * octave, {fraction * n.power}, [&] {
    const Num lowered = (n.power.bits() - (std::int64_t{64} << format.mantissa_bits)).as(x.type());
    return Nums{select(x > overflows, kInfinity, fraction * lowered * two_to(64))};
  })[0];
}

// A positive number as (1 + fraction) * 2^(exponent / exponent_unit), where 1 + fraction is within
// a factor sqrt(2) of 1. The unit saves a shift.
struct Logarithmic {
  Num exponent;
  Num fraction;
};

double exponent_unit(DType type) { return two_to(type == f32 ? 23 : 20); }

Logarithmic split_normal(Num x) {
  const int mantissa_bits = format_of(x.type()).mantissa_bits;
  const Num distance = x.bits() - x.typed(std::numbers::sqrt2 / 2).bits();
  const Num whole = distance & -(std::int64_t{1} << mantissa_bits);
  const Num top = x.type() == f32 ? whole : (whole >> 32).convert(Opcode::itrunc, i32);
  return {top.convert(Opcode::sitofp, x.type()), (x.bits() - whole).as(x.type()) - 1};
}

// Where the logarithm is not finite, the exponent is the logarithm.
Logarithmic split(Num x) {
  const Num first = x.typed(format_of(x.type()).min_normal()).bits();
  const Num count = x.typed(kInfinity).bits() - first;
  const Num is_normal = apply(Opcode::ult, {x.bits() - first, count});
  const Num is_zero = x.bits() == 0;
  const Logarithmic usual = split_normal(x);
  const Nums fallbacks = {select(is_zero, -kInfinity, usual.exponent), usual.fraction};
  const Nums parts = if_rare(!(is_normal | is_zero), fallbacks, [&] {
    const Logarithmic raised = split_normal(x * two_to(64));
    Num exponent = select(x > 1, x, raised.exponent - 64 * exponent_unit(x.type()));
    exponent = select(x == 0, -kInfinity, exponent);
    return Nums{select(x >= 0, exponent, kNan), raised.fraction};
  });
  return {parts[0], parts[1]};
}

// log(1 + f)
Num log_near_one(Num f) {
  if (f.type() == f32) return f * polynomial(f, kLogF32);
  const Num s = f / (f + 2);
  return s * polynomial(s * s, kLogF64);
}

// In the base whose logarithms of 2 and of e are given.
Num logarithm(Num x, double of_two, double of_e) {
  const Logarithmic parts = split(x);
  return mul_add(parts.exponent, of_two / exponent_unit(x.type()),
                 log_near_one(parts.fraction) * of_e);
}

}  // namespace

Num exp(Num x) { return exponential(Base::e, x); }
Num exp2(Num x) { return exponential(Base::two, x); }

Num exp_of_non_positive(Num x) {
  if (x.type() != f32) return apply(Opcode::exp, {x});
  const Num bounded = at_least(x, -format_of(f32).bias * ln2);
  const Octaves n = octaves(bounded, log2e);
  return polynomial(mul_add(bounded, log2e, -n.count), kExp2F32) * n.power;
}

Num expm1(Num x) {
  const Format format = format_of(x.type());
  const Num bounded = clamp(x, -40, (format.bias + 1.25) * ln2);
  // Half the result is formed first, since the largest power of two is itself out of range.
  const Octaves n = octaves(bounded, log2e, -1);
  const Num r = minus_octaves(bounded, n.count);
  const Num growth = r * (x.type() == f32 ? polynomial(r, kExpm1F32) : polynomial(r, kExpm1F64));
  return select(n.count == 0, copysign(growth, x), mul_add(n.power, growth, n.power - 0.5) * 2);
}

// With x = n ln(2) / 2 + r, the addition formula needs only tanh(r) and 2^n. The quotient never
// exceeds 1 in magnitude, and reaches it exactly.
Num tanh(Num x) {
  const Num bounded = clamp(x, -20, 20);
  const Octaves n = octaves(bounded, 2 * log2e);
  const Num r = mul_add(n.count, -ln2 / 2, bounded);
  const Num t = r * (x.type() == f32 ? polynomial(r * r, kTanhF32) : polynomial(r * r, kTanhF64));
  const Num sum = n.power + 1;
  const Num difference = -(1 - n.power);  // -0 at n = 0, which keeps the sign of a zero
  const Num numerator = mul_add(sum, t, difference);
  return numerator / mul_add(difference, t, sum);
}

Num log(Num x) { return logarithm(x, ln2, 1); }
Num log2(Num x) { return logarithm(x, 1, log2e); }
Num log10(Num x) { return logarithm(x, ln2 / std::numbers::ln10, std::numbers::log10e); }

Num log_of_moderate(Num x) {
  const Logarithmic parts = split_normal(abs(x));
  // Only the exponents of zero and infinity overflow here, each to its logarithm.
  const Num stretched = parts.exponent * (two_to(122) / exponent_unit(f32));
  const Num result = mul_add(stretched, ln2 * two_to(-122), log_near_one(parts.fraction));
  return select(x >= 0, result, kNan);
}

Num log1p(Num x) {
  const Num sum = x + 1;
  const Num correction = (x - (sum - 1)) / sum;  // for what rounding the sum lost
  return copysign(log(sum) + select(is_nan(correction), 0, correction), x);
}

}  // namespace kiln::passes::math
