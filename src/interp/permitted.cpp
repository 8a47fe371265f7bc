// Nearly every scalar op is monotonic in each operand between a few turning points, and so is
// rounding. Its range is therefore the hull of what the interpreter gives at the ends of the
// operands' ranges and at the turning points inside them, which needs no rule for each op.
#include "interp/permitted.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "ir/combiner.h"

namespace kiln::interp {
namespace {

using namespace ir;
using Operands = std::span<const Permitted* const>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool precedes(double a, double b) { return a < b || (a == b && std::signbit(a) > std::signbit(b)); }
bool spans(const Permitted& range, double value) {
  return range.low <= value && value <= range.high;
}
double magnitude(const Permitted& range) { return std::max(-range.low, range.high); }
class Samples {
 public:
  // `other` is the range that `range` is compared with, if any.
  Samples(const Permitted& range, const Permitted* other) {
    const DType type = range.type;
    if (range.is_single) {
      values_[count_++] = {type, range.bits};
      return;
    }
    if (range.may_be_nan) {
      values_[count_++] = Scalar::real(type, kNan);
      values_[count_++] = Scalar::real(type, -kNan);
    }
    if (!range.has_numbers()) return;
    const auto add = [&](double value) {
      if (!precedes(value, range.low) && !precedes(range.high, value))
        values_[count_++] = Scalar::real(type, value);
    };
    add(range.low);
    add(range.high);
    // The finite extremes matter where a zero or an infinity beside them would give NaN.
    for (const double turn : {0.0, limits_of(type).least, 1.0, limits_of(type).largest}) {
      add(turn);
      add(-turn);
    }
    if (other) add(other->low);
  }

  const Scalar* begin() const { return values_.data(); }
  const Scalar* end() const { return values_.data() + count_; }

 private:
  std::array<Scalar, 13> values_;
  int count_ = 0;
};

// The hull of `at` over every choice of samples. No integer operand may be unknown.
template <typename At>
Permitted over_samples(Operands operands, bool compares, At at) {
  std::array<Scalar, 3> point;
  Permitted hull;
  bool is_first = true;
  const auto choose = [&](const auto& self, std::size_t position) -> void {
    if (position == operands.size()) {
      const Permitted value = at(std::span(point).first(position));
      return std::exchange(is_first, false) ? void(hull = value) : hull.join(value);
    }
    const Permitted* other = compares ? operands[1 - position] : nullptr;
    for (const Scalar sample : Samples(*operands[position], other)) {
      point[position] = sample;
      self(self, position + 1);
    }
  };
  choose(choose, 0);
  return hull;
}

// A math function at one point: the true value, give or take its documented error.
Permitted approximate(Opcode code, std::span<const Scalar> point, DType type) {
  std::array<Scalar, 2> wide;
  std::ranges::transform(point, wide.begin(), [](Scalar operand) {
    return is_float(operand.type) ? Scalar::real(f64, operand.as_double()) : operand;
  });
  const double value = evaluate(code, std::span(wide).first(point.size()), f64).as_double();
  const double x = std::fabs(point[0].as_double());
  const bool is_special = value == 0 && (x == 0 || x == 1 || std::isinf(x));
  if (!std::isfinite(value) || is_special) return Permitted::just(Scalar::real(type, value));
  const double size = std::fabs(value);
  const double error = type == f64 ? size * 1e-12 + limits_of(f64).least
                                   : 4 * std::max(size * 0x1p-23, limits_of(f32).least);
  const double inner = std::max(size - error, 0.0);
  return std::signbit(value) ? Permitted::between(type, -(size + error), -inner)
                             : Permitted::between(type, inner, size + error);
}

// Whether the samples miss no extreme. The periodic functions have more turning points than they.
bool samples_suffice(Opcode code, Operands operands) {
  const Permitted& a = *operands[0];
  const Permitted& b = *operands.back();
  const bool a_is_point = a.is_single || a.is_nan();
  const auto keeps_sign = [&](double (*wave)(double)) {
    return a_is_point || (a.high - a.low < 1 && (wave(a.low) < 0) == (wave(a.high) < 0));
  };
  switch (code) {
    case Opcode::tan: return keeps_sign(std::cos);
    case Opcode::dot_bf16:
      return a.is_single && operands[1]->is_single && b.is_single;  // pairs of bits
    case Opcode::pow: return b.is_single || a.low >= 0;
    case Opcode::rem:
      if (!b.is_single) return b.is_nan();
      return a_is_point || (a.high - a.low < std::fabs(b.low) / 2 &&
                            std::fmod(a.low, b.low) <= std::fmod(a.high, b.low));
    default: return true;
  }
}

// A sine lies within width^2 / 8 of its chord.
void add_bulge(Permitted& wave, const Permitted& angle) {
  if (angle.is_single || !angle.has_numbers()) return;
  const double width = angle.high - angle.low;
  const double bulge = width < 4 ? width * width / 8 : 2;
  const double limit = 1 + (wave.type == f64 ? 1e-12 : 0x1p-21);
  wave.join(Permitted::between(wave.type, std::max(wave.low - bulge, -limit),
                               std::min(wave.high + bulge, limit)));
}

// Whether docs/numerics.md leaves the integer result unspecified, for any of these operands.
bool is_unspecified(Opcode code, Operands operands, DType result) {
  const Permitted& a = *operands[0];
  const Permitted& b = *operands.back();
  const int width = bit_width(result);
  using enum Opcode;
  switch (code) {
    case sdiv:
    case srem:
      return !b.is_single || b.bits == 0 ||
             (Scalar{b.type, b.bits}.as_signed() == -1 &&
              (!a.is_single || a.bits == std::uint64_t{1} << (width - 1)));
    case udiv:
    case urem: return !b.is_single || b.bits == 0;
    case shl:
    case lshr:
    case ashr: return !b.is_single || b.bits >= width;
    case fptosi:
      return a.may_be_nan || std::trunc(a.low) < -std::ldexp(1, width - 1) ||
             a.high >= std::ldexp(1, width - 1);
    case fptoui: return a.may_be_nan || a.low <= -1 || a.high >= std::ldexp(1, width);
    case bitcast: return a.may_be_nan;
    default: return false;
  }
}

// `pow` by a constant may be computed as products or a quotient.
bool may_fold_power(Opcode code, const Permitted& exponent) {
  if (code != Opcode::pow && code != Opcode::powi) return false;
  const auto whole = static_cast<double>(Scalar{exponent.type, exponent.bits}.as_signed());
  const double value = code == Opcode::pow ? exponent.low : whole;
  return !exponent.is_single || (value == std::trunc(value) && -1 <= value && value <= 3);
}

// The most by which `rounded` differs from the product that it stands for.
double product_slack(const Permitted& a, const Permitted& b, const Permitted& rounded) {
  // A type with no infinity overflows to NaN.
  if (!rounded.has_numbers()) return a.is_finite() && b.is_finite() ? kInfinity : 0;
  const double least = limits_of(f64).least;
  if (a.is_single && b.is_single) {
    if (!a.is_finite() || !b.is_finite() || a.low == 0 || b.low == 0) return 0;
    const double error = std::fabs(std::fma(a.low, b.low, -rounded.low));
    return std::fabs(rounded.low) < 0x1p-960 ? error + least : error;
  }
  if (!is_small_float(rounded.type)) {
    return magnitude(rounded) * limits_of(rounded.type).rounding + limits_of(rounded.type).least;
  }
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  if (!rounded.is_finite()) return kInfinity;
  return std::max({rounded.low - low, high - rounded.high, 0.0});
}

double slack_of(Opcode code, Operands operands, const Permitted& result) {
  const Permitted& a = *operands[0];
  const Permitted& b = *operands.back();
  // Folding may remove an op that changes nothing, and bring the product next to the sum.
  double slack = 0;
  for (const Permitted* operand : operands) {
    if (operand->slack > slack && operand->has_same_values(result)) slack = operand->slack;
  }
  if (code == Opcode::mul) return slack + product_slack(a, b, result);
  if (is_small_float(result.type)) return slack;
  int exponent = 0;
  if (code == Opcode::div && b.is_single && std::frexp(b.low, &exponent) == 0.5)
    return slack + product_slack(a, Permitted::just(Scalar::real(b.type, 1 / b.low)), result);
  return may_fold_power(code, b) && magnitude(result) == kInfinity ? kInfinity : slack;
}

bool may_be_subnormal(const Permitted& range) {
  const double limit = limits_of(f32).least_normal;
  return range.low < limit && range.high > -limit && magnitude(range) > 0;
}

Flushing flushing_of(Opcode code, Operands operands, const Permitted& result) {
  const auto is_factor = [](const Permitted* operand) {
    return operand->type == bf16 || operand->flushing == Flushing::factor;
  };
  if (code == Opcode::fcast && is_factor(operands[0])) return Flushing::factor;
  if (code == Opcode::mul && std::ranges::all_of(operands, is_factor)) {
    const bool loses_factor = may_be_subnormal(*operands[0]) || may_be_subnormal(*operands[1]);
    return loses_factor ? Flushing::subnormal_product : Flushing::product;
  }
  // Folding may remove an op that changes nothing.
  for (const Permitted* operand : operands) {
    if (operand->flushing != Flushing::none && operand->has_same_values(result))
      return operand->flushing;
  }
  return Flushing::none;
}

Permitted selected(const Permitted& condition, const Permitted& a, const Permitted& b) {
  Permitted result = condition.is_single && !condition.bits ? b : a;
  if (!condition.is_single) {
    result.join(b);
    result.is_open |= b.is_open;
    result.slack = std::max(a.slack, b.slack);
    result.flushing = std::max(a.flushing, b.flushing);
    if (!b.stray.op) result.stray = {};  // it is not certain to reach anything
    if (a.is_finite()) result.origin = b.origin;
  }
  result.inherit(condition);
  return result;
}

// An operand that decides `and` or `or` alone, as a mask does.
const Permitted* absorber(Opcode code, Operands operands) {
  if (code != Opcode::bit_and && code != Opcode::bit_or) return nullptr;
  for (const Permitted* operand : operands) {
    const Scalar absorbing = Scalar::integer(operand->type, code == Opcode::bit_or ? -1 : 0);
    if (operand->is_single && operand->bits == absorbing.bits && !operand->stray.op) return operand;
  }
  return nullptr;
}

Permitted values_of(Opcode code, Operands operands, DType type, Liberties liberties);

// Arithmetic on a small float is done in f32, and then rounded.
Permitted through_f32(Opcode code, Operands operands, DType type) {
  std::array<Permitted, 3> wide;
  std::array<const Permitted*, 3> pointers{};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool is_small = is_small_float(operands[i]->type);
    wide[i] = is_small ? values_of(Opcode::fcast, operands.subspan(i, 1), f32, {}) : *operands[i];
    pointers[i] = &wide[i];
  }
  const Permitted value = values_of(code, std::span(pointers).first(operands.size()), f32, {});
  Permitted rounded = values_of(Opcode::fcast, std::array{&value}, type, {});
  rounded.is_open = value.is_open;
  return rounded;
}

Permitted values_of(Opcode code, Operands operands, DType type, Liberties liberties) {
  const Permitted& a = *operands[0];
  const Permitted& b = *operands.back();
  const ScalarOp& op = scalar_op(code);
  if (is_unspecified(code, operands, type)) {
    Permitted any = Permitted::anything(type);
    any.is_open = true;
    return any;
  }
  if (is_small_float(type) && !op.is_conversion()) return through_f32(code, operands, type);

  const bool has_unknown = std::ranges::any_of(operands, [&](const Permitted* operand) {
    return !operand->is_single && (!is_float(operand->type) || code == Opcode::bitcast);
  });
  Permitted result = Permitted::anything(type);
  if (!has_unknown && samples_suffice(code, operands)) {
    result = over_samples(operands, op.types == TypeRule::compare_floats,
                          [&](std::span<const Scalar> at) {
                            if (is_approximate(code)) return approximate(code, at, type);
                            Permitted value = Permitted::just(evaluate(code, at, type));
                            // The exponential of a softmax is a range, unless it is 0 or not
                            // finite.
                            if (code == Opcode::div && liberties.inverts && !a.is_single)
                              value.join(Permitted::just(evaluate(Opcode::div_recip, at, type)));
                            return value;
                          });
  }

  if (code == Opcode::sin || code == Opcode::cos) add_bulge(result, a);
  // A type with no infinity overflows to NaN, which hides the end of the range.
  if (code == Opcode::fcast && result.may_be_nan && result.has_numbers() && is_small_float(type) &&
      !Permitted::anything(type).contains(Scalar::real(f64, kInfinity)))
    result.join(Permitted::anything(type));
  if ((code == Opcode::maxnum || code == Opcode::minnum) && spans(a, 0) && spans(b, 0) &&
      !(a.is_single && a.has_same_values(b))) {
    result.join(Permitted::between(type, -0.0, 0.0));
    result.is_open = true;
  }
  result.is_open |= may_fold_power(code, b) || (code == Opcode::copysign && b.may_be_nan);
  return result;
}

template <typename T>
constexpr FloatLimits kLimits{std::numeric_limits<T>::max(), std::numeric_limits<T>::min(),
                              std::numeric_limits<T>::denorm_min(),
                              std::numeric_limits<T>::epsilon() / 2};

}  // namespace

const FloatLimits& limits_of(DType type) { return type == f64 ? kLimits<double> : kLimits<float>; }

Permitted Permitted::just(Scalar value) {
  Permitted permitted{.type = value.type, .bits = value.bits};
  if (!is_float(value.type)) return permitted;
  const double number = value.as_double();
  permitted.may_be_nan = std::isnan(number);
  permitted.is_single = !permitted.may_be_nan;
  if (permitted.is_single) permitted.low = permitted.high = number;
  return permitted;
}

Permitted Permitted::anything(DType type) {
  if (!is_float(type)) return {.type = type, .is_single = false};
  const double top = is_small_float(type) ? identity(Opcode::minimum, type).as_double() : kInfinity;
  return {.type = type, .is_single = false, .may_be_nan = true, .low = -top, .high = top};
}

Permitted Permitted::between(DType type, double low, double high) {
  Permitted range = just(Scalar::real(type, low));
  range.join(just(Scalar::real(type, high)));
  return range;
}

bool Permitted::is_finite() const {
  return !may_be_nan && (!is_float(type) || std::isfinite(magnitude(*this)));
}

bool Permitted::is_unbounded() const {
  return !is_single && !is_nan() && (!is_float(type) || !is_finite());
}

bool Permitted::contains(Scalar value) const {
  if (!is_float(type)) return !is_single || value.bits == bits;
  const double number = value.as_double();
  return std::isnan(number) ? may_be_nan : !precedes(number, low) && !precedes(high, number);
}

bool Permitted::has_same_values(const Permitted& other) const {
  if (type != other.type || is_single != other.is_single) return false;
  return is_single ? bits == other.bits : low == other.low && high == other.high;
}

void Permitted::join(const Permitted& other) {
  is_single &= other.is_single && bits == other.bits;
  may_be_nan |= other.may_be_nan;
  low = std::min(low, other.low, precedes);
  high = std::max(high, other.high, precedes);
}

void Permitted::inherit(const Permitted& source) {
  is_open = (is_open || source.is_open) && !is_single;
  if (!stray.op) stray = source.stray;
}

void Permitted::trace(const Op& op, Operands operands) {
  if (is_finite()) return;
  const auto explains = [&](const Permitted* operand) {
    return may_be_nan ? operand->may_be_nan : !operand->is_finite();
  };
  const auto cause = std::ranges::find_if(operands, explains);
  origin = cause == operands.end() ? &op : (*cause)->origin;
}

std::string describe(Scalar value) {
  if (value.type == i1) return value.bits != 0 ? "true" : "false";
  if (!is_float(value.type)) return std::to_string(value.as_signed());
  return value.type == f64 ? fmt::to_string(value.as_double())
                           : fmt::to_string(static_cast<float>(value.as_double()));
}

std::string describe(const Permitted& permitted) {
  if (permitted.is_single) return describe(Scalar{permitted.type, permitted.bits});
  if (permitted.is_nan()) return "nan";
  if (!is_float(permitted.type)) return "any value";
  return fmt::format("{} to {}{}", describe(Scalar::real(permitted.type, permitted.low)),
                     describe(Scalar::real(permitted.type, permitted.high)),
                     permitted.may_be_nan ? " or nan" : "");
}

Permitted apply(Opcode code, Operands operands, DType result, Liberties liberties) {
  if (code == Opcode::select) return selected(*operands[0], *operands[1], *operands[2]);
  if (const Permitted* mask = absorber(code, operands)) return *mask;
  Permitted value = values_of(code, operands, result, liberties);
  if (liberties.reorders && is_float(result)) value.slack = slack_of(code, operands, value);
  if (is_float(result)) value.flushing = flushing_of(code, operands, value);
  for (const Permitted* operand : operands) value.inherit(*operand);
  return value;
}

}  // namespace kiln::interp
