// What each expanded operation becomes. The polynomials are minimax fits, and each says what it
// approximates, where, and to what relative error.
#pragma once

#include "passes/kernel/math/algebra.h"

namespace kiln::passes::math {

// ---- small_floats.cpp ----

// A small float in the two forms that its users want. The unused one is dead code.
struct SmallFloat {
  Num stored;
  Num wide;  // the same number as an f32
};

SmallFloat from_storage(Num stored);

// Rounds an f32 or an f64 to `type`, once.
SmallFloat round_to(DType type, Num x);

// The same for an integer, which `code` says is signed or unsigned.
SmallFloat round_integer_to(DType type, Opcode code, Num x);

// The same for an f32 that needs no rounding.
SmallFloat narrow_exactly(DType type, Num x);

// ---- exact.cpp: f32 and f64 ----

// The neighbour of `nearest + error` that has an odd last bit, unless `error` is zero or NaN. A
// later rounding to at least two bits fewer then gives what rounding the true value would.
Num round_to_odd(Num nearest, Num error);

// Any conversion that involves no small float.
Num convert(Opcode code, Num x, DType to);

Num roundeven(Num x);
Num floor(Num x);
Num ceil(Num x);
Num trunc(Num x);
Num round(Num x);
Num scale(Num x, Num exponent);
Num dot(Opcode code, Num sum, Num a, Num b);
Num fma(Num a, Num b, Num c);
Num rem(Num a, Num b);
Num div_recip(Num a, Num b);
Num ipow(Num base, Num exponent);

// ---- exponential.cpp: f32 and f64 ----

Num exp(Num x);

// For the weights of a softmax. An f32 result is within about |x| + 2 ULP, and below 2^-126 it may
// be 0.
Num exp_of_non_positive(Num x);

Num exp2(Num x);
Num expm1(Num x);
Num tanh(Num x);
Num log(Num x);
Num log2(Num x);
Num log10(Num x);
Num log1p(Num x);

// The logarithm of an f32 that is zero, not finite, or between 2^-60 and 2^60 in magnitude.
Num log_of_moderate(Num x);

// ---- trigonometric.cpp ----

// f32 and f64.
Num sin(Num x);
Num cos(Num x);

// f64 only.
Num tan(Num x);
Num asin(Num x);
Num acos(Num x);
Num atan(Num x);
Num atan2(Num y, Num x);

// ---- derived.cpp ----

// f32 and f64.
Num erf(Num x);

// f64 only.
Num erfc(Num x);
Num sinh(Num x);
Num cosh(Num x);
Num asinh(Num x);
Num acosh(Num x);
Num atanh(Num x);
Num cbrt(Num x);
Num pow(Num base, Num exponent);
Num powi(Num base, Num exponent);

}  // namespace kiln::passes::math
