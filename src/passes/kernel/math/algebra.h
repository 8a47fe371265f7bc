// Scalar IR values with operators, so that the formulas of expand-math read like algebra.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <span>
#include <variant>
#include <vector>

#include "analysis/target.h"
#include "ir/builder.h"

namespace kiln::passes::math {

using ir::Opcode;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Context {
  ir::Builder& builder;
  const Target& target;
};

// A value, or a literal that takes the type of the value that it meets.
class Num {
 public:
  Num(const Context& context, ir::Val value) : context_(&context), content_(value) {}
  // NOLINTBEGIN(google-explicit-constructor)
  Num(double literal) : content_(literal) {}
  Num(std::integral auto literal) : content_(static_cast<std::int64_t>(literal)) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_literal() const { return context_ == nullptr; }
  ir::Val value() const { return std::get<ir::Val>(content_); }
  DType type() const { return value()->element(); }
  ir::Builder& builder() const { return context_->builder; }
  const Target& target() const { return context_->target; }

  Num wrap(ir::Val other) const { return {*context_, other}; }

  // `other` as a value: a literal gets the type of this one.
  Num typed(Num other) const;

  Num convert(Opcode code, DType to) const { return wrap(builder().convert(code, value(), to)); }
  Num cast(DType to) const { return convert(Opcode::fcast, to); }
  Num as(DType to) const { return convert(Opcode::bitcast, to); }
  Num bits() const { return as(ir::bits_type(type())); }

 private:
  const Context* context_ = nullptr;
  std::variant<ir::Val, double, std::int64_t> content_;
};

using Nums = std::vector<Num>;

// The layout of a float type.
struct Format {
  int mantissa_bits;  // those stored
  int bias;
  bool has_infinity = true;
  bool has_negative_zero = true;  // without one, its bits are the only NaN

  double min_normal() const;
};

Format format_of(DType type);

// 2^exponent
double two_to(int exponent);

Num apply(Opcode code, std::initializer_list<Num> operands);

Num operator+(Num a, Num b);
Num operator-(Num a, Num b);
Num operator*(Num a, Num b);
Num operator/(Num a, Num b);
Num operator-(Num a);

Num operator&(Num a, Num b);
Num operator|(Num a, Num b);
Num operator^(Num a, Num b);
Num operator!(Num a);
Num operator<<(Num a, Num b);
Num operator>>(Num a, Num b);  // shifts zeros in

// Signed on integers. On floats all six are false if an operand is NaN.
Num operator==(Num a, Num b);
Num operator!=(Num a, Num b);
Num operator<(Num a, Num b);
Num operator<=(Num a, Num b);
Num operator>(Num a, Num b);
Num operator>=(Num a, Num b);

Num select(Num condition, Num if_true, Num if_false);
Num abs(Num x);
Num sqrt(Num x);
Num copysign(Num magnitude, Num sign);
Num is_nan(Num x);
Num is_finite(Num x);
Num has_sign_bit(Num x);

// These keep a NaN in `x`, and take one instruction for each bound.
Num at_least(Num x, Num low);
Num at_most(Num x, Num high);
Num clamp(Num x, Num low, Num high);

// a * b + c, fused where the target can.
Num mul_add(Num a, Num b, Num c);

// The coefficients start with the constant term. Each is multiplied by `factor`.
Num polynomial(Num x, std::span<const double> coefficients, double factor = 1);

// The bits of a float that hold its exponent, in place.
Num exponent_field(Num x);

// Adding this to a float well below it rounds that to a whole number, which the low bits of the
// sum then hold in two's complement.
double rounding_shift(DType type);

// `condition ? rare() : fallbacks`, where `rare` runs only if some lane needs it.
Nums if_rare(Num condition, const Nums& fallbacks, const std::function<Nums()>& rare);

// Applies `step` to `initial`, `count` times, in a loop.
Nums repeat(int count, const Nums& initial,
            const std::function<Nums(Num index, const Nums& carried)>& step);

}  // namespace kiln::passes::math
