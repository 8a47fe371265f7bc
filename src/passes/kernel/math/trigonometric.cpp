// Sine, cosine, tangent and their inverses.
#include <array>
#include <numbers>

#include "passes/kernel/math/formulas.h"

namespace kiln::passes::math {
namespace {

using std::numbers::pi;

// sin(r) / r in r^2, for |r| <= 1.04 pi / 4, to 5.5e-9 and 1.5e-17.
constexpr std::array kSinF32 = {1.0, -0.166666508, 0.00833192468, -0.000194841457};
constexpr std::array kSinF64 = {1.0,
                                -0.1666666666666661,
                                0.008333333333316706,
                                -0.00019841269825268717,
                                2.755731213138008e-06,
                                -2.5050516438827046e-08,
                                1.5882960991211987e-10};

// cos(r) in r^2, over the same range, to 5.4e-8 and 1.2e-16.
constexpr std::array kCosF32 = {1.0, -0.49999854, 0.0416539162, -0.0013567562};
constexpr std::array kCosF64 = {1.0,
                                -0.4999999999999905,
                                0.0416666666664,
                                -0.001388888886371941,
                                2.4801576317697143e-05,
                                -2.755488523744145e-07,
                                2.061037745708794e-09};

// atan(t) / t in t^2, for |t| <= 1, to 1.1e-15.
constexpr std::array kAtan = {1.0,
                              -0.33333333333288084,
                              0.19999999993897383,
                              -0.14285713995208385,
                              0.1111110404119276,
                              -0.09090805436059086,
                              0.07691302692106428,
                              -0.066598273713877,
                              0.05848322759098559,
                              -0.05135647269627534,
                              0.04393896896295436,
                              -0.03514220126655669,
                              0.024909113128799187,
                              -0.0147396914605429,
                              0.006818385647047475,
                              -0.002272571882615364,
                              0.00048006613787322214,
                              -4.7926676755214356e-05};

// pi / 2 as a sum, for angles up to `kLargeAngle`. The f32 parts need a fused multiply-add. The
// first two f64 parts are short enough for exact products.
constexpr std::array kQuarterTurnF32 = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
constexpr std::array kQuarterTurnF64 = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};
constexpr double kLargeAngle = 0x1p19;

// The binary fraction 2 / pi, two digits to a word.
constexpr int kDigitBits = 24;
constexpr std::array<std::int64_t, 25> kTwoOverPi = {
    0xa2f9836e4e44, 0x1529fc2757d1, 0xf534ddc0db62, 0x95993c439041, 0xfe5163abdebb,
    0xc561b7246e3a, 0x424dd2e00649, 0x2eea09d1921c, 0xfe1deb1cb129, 0xa73ee88235f5,
    0x2ebb4484e99c, 0x7026b45f7e41, 0x3991d6398353, 0x39f49c845f8b, 0xbdf9283b1ff8,
    0x97ffde05980f, 0xef2f118b5a0a, 0x6d1f6d367ecf, 0x27cb09b74f46, 0x3f669e5fea2d,
    0x7527bac7ebe5, 0xf17b3d0739f7, 0x8a5292ea6bfb, 0x5fb11f8d5d08, 0x56033046fc7b};
constexpr int kWordsForF32 = 4;

// An angle as `quarters * pi / 2 + rest`, with |rest| at most about pi / 4.
struct Angle {
  Num quarters;  // an integer, of which only the low two bits count
  Num rest;
};

Num digit_of_two_over_pi(Num position, int words) {
  Num word = position.typed(kTwoOverPi[0]);
  for (int i = 1; i < words; ++i) word = select((position >> 1) == i, kTwoOverPi[i], word);
  const Num digit = select((position & 1) == 0, word >> kDigitBits, word);
  return (digit & ((1 << kDigitBits) - 1)).convert(Opcode::sitofp, f64);
}

// Multiplies by 2 / pi the long way, a column of exact products at a time, and drops whole turns as
// it goes. The fraction is rounded only once it is too large for later columns to cancel.
Angle reduce_large(Num x) {
  const int words = x.type() == f32 ? kWordsForF32 : static_cast<int>(kTwoOverPi.size());
  const auto column = [&](Num position, const Nums& carried) {
    const Num scaled = carried[2] * two_to(-kDigitBits);
    const auto leading = [&](int digits) {
      return (scaled.bits() & -(std::int64_t{1} << (53 - digits * kDigitBits))).as(f64);
    };
    const Num one_digit = leading(1);
    const Num two_digits = leading(2);
    const Num digit = digit_of_two_over_pi(position, words);
    const Num sum = one_digit * digit + carried[3];
    const Num fraction = carried[1] + (sum - roundeven(sum * 0.25) * 4);
    const Num whole = roundeven(fraction);
    return Nums{carried[0] + whole, fraction - whole, scaled,
                (two_digits - one_digit) * digit + carried[4], (scaled - two_digits) * digit};
  };
  // Quarters, the fraction of one, the angle at this column's weight, and the next two columns.
  const Num wide = x.cast(f64);
  const Num zero = wide.typed(0);
  const Nums last = repeat(2 * words, {zero, zero, wide, zero, zero}, column);
  return {(last[0].cast(x.type()) + rounding_shift(x.type())).bits(),
          (last[1] * (pi / 2)).cast(x.type())};
}

Angle reduce_small(Num x) {
  if (x.type() == f32 && !x.target().has_fma) {
    const Angle wide = reduce_small(x.cast(f64));
    return {wide.quarters.convert(Opcode::itrunc, i32), wide.rest.cast(f32)};
  }
  const Num shifted = mul_add(x, 2 / pi, rounding_shift(x.type()));
  const Num count = shifted - rounding_shift(x.type());
  Num rest = x;
  for (const double part : x.type() == f32 ? kQuarterTurnF32 : kQuarterTurnF64)
    rest = mul_add(count, -part, rest);
  return {shifted.bits(), rest};
}

// Reduces |x|.
Angle reduce(Num x) {
  const Num magnitude = abs(x);
  const Angle small = reduce_small(magnitude);
  const Nums parts = if_rare(magnitude > kLargeAngle, {small.quarters, small.rest}, [&] {
    const Angle large = reduce_large(magnitude);
    return Nums{large.quarters, large.rest};
  });
  return {parts[0], parts[1]};
}

// Negates `x` if the top bit of `flips` is set.
Num flip_sign(Num x, Num flips) { return (x.bits() ^ (flips & x.typed(-0.0).bits())).as(x.type()); }

Num sine(Angle angle) {
  const Num r = angle.rest;
  const Num square = r * r;
  const bool single = r.type() == f32;
  const Num of_even = r * (single ? polynomial(square, kSinF32) : polynomial(square, kSinF64));
  const Num of_odd = single ? polynomial(square, kCosF32) : polynomial(square, kCosF64);
  const Num value = select((angle.quarters & 1) == 0, of_even, of_odd);
  return flip_sign(value, angle.quarters << (ir::bit_width(r.type()) - 2));
}

Num cosine(Angle angle) { return sine({angle.quarters + 1, angle.rest}); }

// sqrt(1 - x^2)
Num other_leg(Num x) {
  const Num below = 1 - x;
  return sqrt(below * (1 + x));
}

}  // namespace

Num sin(Num x) { return flip_sign(sine(reduce(x)), x.bits()); }
Num cos(Num x) { return cosine(reduce(x)); }

Num tan(Num x) {
  const Angle angle = reduce(x);
  const Num opposite = sine(angle);
  return flip_sign(opposite / cosine(angle), x.bits());
}

Num atan2(Num y, Num x) {
  const Num rise = abs(y);
  const Num run = abs(x);
  const Num is_steep = rise > run;
  const Num shorter = select(is_steep, run, rise);
  const Num longer = select(is_steep, rise, run);
  // Two zeros, and two infinities, have no quotient.
  const Num of_equals = select(run == 0, run, 1);
  const Num t = select(rise == run, of_equals, shorter / longer);
  Num angle = t * polynomial(t * t, kAtan);
  angle = select(is_steep, pi / 2 - angle, angle);
  return copysign(select(has_sign_bit(x), pi - angle, angle), y);
}

Num atan(Num x) { return atan2(x, x.typed(1)); }
Num asin(Num x) { return atan2(x, other_leg(x)); }
Num acos(Num x) { return atan2(other_leg(x), x); }

}  // namespace kiln::passes::math
