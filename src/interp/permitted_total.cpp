// In any order, a sum of n terms is off by at most (n - 1) roundings of the sum of their
// magnitudes. That is too loose to notice one lost term in thousands, so a sum or product that no
// order can round, as one of small whole numbers, is recognized and must be exact.
#include "interp/permitted_total.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ir/combiner.h"

namespace kiln::interp {
namespace {

using namespace ir;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
constexpr long double kOwnRounding = 1.01L;  // covers the error of summing in long double

// A finite number other than zero, as odd * 2^exponent.
struct Dyadic {
  explicit Dyadic(double value) {
    const auto whole = static_cast<std::uint64_t>(std::frexp(std::fabs(value), &exponent) * 0x1p53);
    odd = whole >> std::countr_zero(whole);
    exponent += std::countr_zero(whole) - 53;
  }

  std::uint64_t odd;
  int exponent = 0;
};

// A flushed factor makes its product zero, or NaN if the other factor is infinite.
Permitted flushed_or_not(Permitted product) {
  if (product.flushing != Flushing::subnormal_product) return product;
  if (!product.is_finite()) product.join(Permitted::anything(product.type));
  product.join(Permitted::between(product.type, -0.0, 0.0));
  return product;
}

}  // namespace

void PermittedTotal::Sum::add(long double term) {
  const auto rounded = static_cast<double>(term);
  if (std::isinf(rounded)) {
    (term > 0 ? reaches_top : reaches_bottom) = true;
    return;
  }
  finite += term;
  if (term == 0) return;
  (term > 0 ? positive : negative) += std::fabs(term);
  ++count;
  last_bit = std::min(last_bit, rounded == term ? Dyadic(rounded).exponent : -1200);
}

long double PermittedTotal::Sum::error(DType type) const {
  const FloatLimits& limits = limits_of(type);
  const long double unit = std::ldexp(1.0L, std::min(last_bit, 2000));
  const long double least = flushes ? limits.least_normal : limits.least;
  if (unit >= least && std::max(positive, negative) * limits.rounding < unit) return 0;
  // An unrounded product may have more bits than the type, so the first term counts too.
  const long double underflow = unit < least ? least : 0;
  return count * (kOwnRounding * limits.rounding * (positive + negative) + underflow);
}

void PermittedTotal::Product::multiply(const Permitted& factor) {
  const std::array corners{low * factor.low, low * factor.high, high * factor.low,
                           high * factor.high};
  low = std::ranges::min(corners);
  high = std::ranges::max(corners);
  greatest *= std::max({-factor.low, factor.high, 1.0});
  ++count;
  if (!factor.is_single) {
    significand = kUnbounded;
  } else if (factor.low != 0 && factor.is_finite()) {
    significand *= Dyadic(factor.low).odd;
    least *= std::min(std::fabs(factor.low), 1.0);
  }
}

PermittedTotal::PermittedTotal(Liberties liberties, const Op& op, Opcode combiner,
                               const Permitted& initial)
    : op_(op),
      combiner_(merging(combiner)),
      is_unordered_(liberties.reorders && is_float(initial.type) &&
                    (combiner_ == Opcode::add || combiner_ == Opcode::mul)),
      value_(initial) {
  if (!is_unordered_) return;
  value_ = Permitted::anything(initial.type);
  gather(initial, 0);
}

void PermittedTotal::take(const Permitted& element, std::int64_t position) {
  if (is_unordered_) {
    if (combiner_ != Opcode::add || element.flushing < Flushing::product)
      return gather(element, element.slack);
    lows_.flushes = highs_.flushes = true;
    return gather(flushed_or_not(element), element.slack);
  }
  if (!is_arg_combiner(combiner_)) {
    Permitted next = apply(combiner_, {&value_, &element}, value_.type);
    next.trace(op_, std::array<const Permitted*, 2>{&value_, &element});
    value_ = next;
    return;
  }
  const Permitted wins = apply(combiner_, {&element, &value_}, i1);
  const Permitted here = Permitted::just(Scalar::integer(i64, position));
  value_ = apply(Opcode::select, {&wins, &element, &value_}, value_.type);
  position_ = apply(Opcode::select, {&wins, &here, &position_}, i64);
}

void PermittedTotal::gather(const Permitted& term, double slack) {
  value_.inherit(term);
  if (term.may_be_nan ? !suspect_.may_be_nan : !term.is_finite() && suspect_.is_finite())
    suspect_ = term;
  const bool is_lost = !std::isfinite(slack) && combiner_ == Opcode::add;
  if (term.is_nan() && !is_lost) {
    has_nan_ = true;
    return;
  }
  if (combiner_ == Opcode::mul) return product_.multiply(term);
  lows_.add(is_lost ? -kUnbounded : term.low - static_cast<long double>(slack));
  highs_.add(is_lost ? kUnbounded : -(-term.high - static_cast<long double>(slack)));
}

Permitted PermittedTotal::sum(DType type) const {
  if (lows_.reaches_top && highs_.reaches_bottom)
    return Permitted::just(Scalar::real(type, std::numeric_limits<double>::quiet_NaN()));
  const double largest = limits_of(type).largest;
  const bool may_rise = highs_.reaches_top || highs_.positive + highs_.error(type) > largest;
  const bool may_fall = lows_.reaches_bottom || lows_.negative + lows_.error(type) > largest;
  if (may_rise && may_fall) return Permitted::anything(type);
  // Subtracting keeps the sign of a zero.
  const auto low = static_cast<double>(lows_.finite - lows_.error(type));
  const auto high = static_cast<double>(-(-highs_.finite - highs_.error(type)));
  return Permitted::between(type,
                            may_fall            ? -kUnbounded
                            : lows_.reaches_top ? kUnbounded
                                                : low,
                            may_rise                ? kUnbounded
                            : highs_.reaches_bottom ? -kUnbounded
                                                    : high);
}

Permitted PermittedTotal::product(DType type) const {
  const FloatLimits& limits = limits_of(type);
  const Product& p = product_;
  const long double relative = std::expm1(kOwnRounding * limits.rounding * p.count);
  if (!(p.greatest * (1 + relative) <= limits.largest)) return Permitted::anything(type);
  if (p.significand * limits.rounding < 1 && p.least >= limits.least_normal)
    return Permitted::just(Scalar::real(type, static_cast<double>(p.low)));
  const long double underflow = p.count * p.greatest * (1 + relative) * limits.least;
  return Permitted::between(type,
                            static_cast<double>(p.low - std::fabs(p.low) * relative - underflow),
                            static_cast<double>(p.high + std::fabs(p.high) * relative + underflow));
}

Permitted PermittedTotal::value() const {
  if (!is_unordered_) return value_;
  const DType wide = value_.type == f64 ? f64 : f32;
  const Permitted nan =
      Permitted::just(Scalar::real(wide, std::numeric_limits<double>::quiet_NaN()));
  Permitted total = has_nan_ ? nan : combiner_ == Opcode::add ? sum(wide) : product(wide);
  if (suspect_.may_be_nan) total.join(nan);
  total = apply(Opcode::fcast, {&total}, value_.type);
  total.inherit(value_);
  total.trace(op_, std::array{&suspect_});
  return total;
}

}  // namespace kiln::interp
