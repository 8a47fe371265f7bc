// The error functions, hyperbolic functions and powers, most of them made of exp and log.
#include <array>
#include <numbers>

#include "passes/kernel/math/formulas.h"

namespace kiln::passes::math {
namespace {

// u / x in x^2, where erf(x) = u / sqrt(u^2 + kErfOffset). That gives erf to 4.1e-8. The offset
// puts the polynomial and the root just below 2 for a small x, where their roundings cost least.
constexpr double kErfOffset = 2.703125;
constexpr std::array kErfF32 = {1.85518885,     0.562650919,     0.132313803,
                                0.020708302,    0.0023931039,    0.000156752445,
                                4.05602514e-05, -2.53534699e-06, 3.56134962e-07};

// erf(x) / x in x^2, for |x| <= 1/2, to 1.4e-17.
constexpr std::array kErfF64 = {
    1.1283791670955126,     -0.37612638903183465,   0.11283791670924813,
    -0.02686617063271574,   0.005223977370326539,   -0.0008548297524464964,
    0.00012053324318751854, -1.484558389563639e-05, 1.4723217159609489e-06};

// erfc(x) exp(x^2) (x + 4) in (x - 4) / (x + 4), for 0 <= x <= 28, to 8.5e-16.
constexpr std::array kErfc = {
    1.095995661000491,       -0.9765487290809006,     0.7732087022652928,
    -0.5408538313115195,     0.3308515878751216,      -0.17401093728660302,
    0.07638151496036771,     -0.026370052755890154,   0.006112055257076047,
    -0.0002809628955326099,  -0.0004550512779621269,  0.0001768294336183534,
    -3.6362744062289423e-06, -1.8903007993834688e-05, 4.6870106781095656e-06,
    1.4886682785838481e-06,  -8.214001244031807e-07,  -1.3030174805020913e-07,
    9.285719072377995e-08,   2.081201306383237e-08};

// Above this, x^2 and x^2 + 1 are the same to any f64.
constexpr double kHuge = 0x1p60;

// erfc(|x|)
Num tail(Num x) {
  const Num a = at_most(abs(x), 28);
  const Num inverse = 1 / (a + 4);
  const Num ratio = polynomial((a - 4) * inverse, kErfc) * inverse;
  return ratio * exp(-(a * a));
}

// log(1 + excess), where 1 + excess is about 2x for a huge x, and may have overflowed.
Num inverse_hyperbolic(Num x, Num excess) {
  const Num is_huge = x > kHuge;
  const Num doubling = select(is_huge, x.typed(std::numbers::ln2), 0);
  return log1p(select(is_huge, x, excess)) + doubling;
}

// |base|^exponent, negated for a negative base and an odd exponent.
Num signed_power(Num base, Num exponent, Num is_odd) {
  const Num magnitude = abs(base);
  const Num power = exp2(exponent * log2(magnitude));
  const Num result = select((magnitude == 1) | (exponent == 0), 1, power);
  return select(is_odd, copysign(result, base), result);
}

}  // namespace

Num erf(Num x) {
  if (x.type() == f32) {
    // One formula serves the whole range. It never exceeds 1 in magnitude, and reaches it exactly.
    const Num bounded = clamp(x, -8, 8);
    const Num u = bounded * polynomial(bounded * bounded, kErfF32);
    return u / sqrt(mul_add(u, u, kErfOffset));
  }
  const Num near_zero = x * polynomial(x * x, kErfF64);
  return select(abs(x) < 0.5, near_zero, copysign(1 - tail(x), x));
}

Num erfc(Num x) {
  const Num upper = tail(x);
  return select(x == 0, 1, select(x < 0, 2 - upper, upper));
}

// Both work from exp(|x| / 2), because exp(|x|) overflows before they do.
Num sinh(Num x) {
  const Num growth = expm1(abs(x) * 0.5);
  const Num root = growth + 1;
  const Num inverse = 1 / root;
  const Num half_sinh = growth * (inverse + 1) * 0.5;
  return select(abs(x) < 1 / kHuge, x, copysign(half_sinh * (root + inverse), x));
}

Num cosh(Num x) {
  const Num root = exp(abs(x) * 0.5);
  const Num half = root * 0.5 * root;
  return half + 0.25 / half;
}

Num asinh(Num x) {
  const Num a = abs(x);
  const Num square = a * a;
  return copysign(inverse_hyperbolic(a, a + square / (1 + sqrt(square + 1))), x);
}

Num acosh(Num x) {
  const Num above = x - 1;
  const Num root = sqrt(above);
  return inverse_hyperbolic(x, above + root * sqrt(x + 1));
}

Num atanh(Num x) {
  const Num a = abs(x);
  const Num below = 1 - a;
  return copysign(log1p(a * 2 / below) * 0.5, x);
}

Num cbrt(Num x) {
  const Num a = abs(x);
  const Num guess = exp2(log2(a) * (1.0 / 3));
  const Num refined = guess + (a / (guess * guess) - guess) * (1.0 / 3);  // a step of Newton's
  return select(is_nan(refined), x, copysign(refined, x));
}

Num pow(Num base, Num exponent) {
  const Num is_whole = trunc(exponent) == exponent;
  const Num half = exponent * 0.5;
  const Num result = signed_power(base, exponent, is_whole & (trunc(half) != half));
  const Num has_no_real_value = (base < 0) & is_finite(base) & !is_whole;
  return select(has_no_real_value, kNan, result);
}

Num powi(Num base, Num exponent) {
  const Num is_odd = exponent.convert(Opcode::itrunc, i1);
  return signed_power(base, exponent.convert(Opcode::sitofp, f64), is_odd);
}

}  // namespace kiln::passes::math
