#include "ir/scalar.h"

#include <fmt/format.h>
#include <llvm/ADT/APFloat.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace kiln::ir {
namespace {

using llvm::APFloat;

const llvm::fltSemantics& semantics(DType type) {
  switch (type) {
    case f16: return APFloat::IEEEhalf();
    case bf16: return APFloat::BFloat();
    case f32: return APFloat::IEEEsingle();
    case f8E4M3FN: return APFloat::Float8E4M3FN();
    case f8E4M3FNUZ: return APFloat::Float8E4M3FNUZ();
    case f8E5M2: return APFloat::Float8E5M2();
    case f8E5M2FNUZ: return APFloat::Float8E5M2FNUZ();
    default: return APFloat::IEEEdouble();
  }
}

APFloat converted(APFloat value, DType type) {
  bool inexact = false;
  value.convert(semantics(type), APFloat::rmNearestTiesToEven, &inexact);
  return value;
}

double maximum(double a, double b) {
  if (std::isunordered(a, b)) return a + b;
  if (a == b) return std::signbit(a) ? b : a;
  return std::max(a, b);
}

double maxnum(double a, double b) { return std::isnan(a) || b > a ? b : a; }

double scale(double a, double b) {
  return std::isnan(b) ? b : std::ldexp(a, static_cast<int>(std::clamp(b, -5000.0, 5000.0)));
}

std::uint64_t integer_power(std::int64_t base, std::int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1;
  auto square = static_cast<std::uint64_t>(base);
  for (auto left = static_cast<std::uint64_t>(exponent); left != 0; left >>= 1, square *= square) {
    if (left & 1) result *= square;
  }
  return result;
}

struct Meaning {
  double (*on_floats)(double a, double b, double c);
  std::uint64_t (*on_integers)(std::int64_t a, std::int64_t b, std::uint64_t ua, std::uint64_t ub,
                               int width);
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FLOATS(result) \
  [](double a, [[maybe_unused]] double b, [[maybe_unused]] double c) -> double { return result; }
#define INTEGERS(result)                                                   \
  []([[maybe_unused]] std::int64_t a, [[maybe_unused]] std::int64_t b,     \
     [[maybe_unused]] std::uint64_t ua, [[maybe_unused]] std::uint64_t ub, \
     [[maybe_unused]] int width) -> std::uint64_t { return result; }
#define ON_BOTH(floats, integers) \
  Meaning { FLOATS(floats), INTEGERS(integers) }
#define ON_FLOATS(result) \
  Meaning { FLOATS(result), nullptr }
#define ON_INTEGERS(result) \
  Meaning { nullptr, INTEGERS(result) }
#define BUILT_IN \
  Meaning { nullptr, nullptr }

constexpr Meaning kMeanings[] = {
#define KILN_SCALAR_OP(opcode, arity, types, trait, cost, meaning, lowering) meaning,
#include "ir/scalar_ops.def"
};

constexpr ScalarOp kScalarOps[] = {
#define KILN_SCALAR_OP(opcode, arity, types, trait, cost, meaning, lowering) \
  {arity, TypeRule::types, Trait::trait, cost, lowering},
#define BY_LLVM(on_floats, on_integers) on_floats, on_integers
#define BY_FORMULA(formula) "", ""
#define BY_F64_FORMULA(formula) "", ""
#define BY_EITHER(formula, on_floats) on_floats, ""
#define BY_EMITTER "", ""
#include "ir/scalar_ops.def"
};
// NOLINTEND(bugprone-macro-parentheses)

bool has_trait(Opcode code, Trait trait) {
  return is_scalar_op(code) && scalar_op(code).trait == trait;
}

// Arithmetic on a small float is done in f32, and then rounded.
Scalar arithmetic_result(DType type, double value) {
  return Scalar::real(type, type == f64 ? value : static_cast<float>(value));
}

Scalar integer_to_float(Scalar value, bool is_signed, DType type) {
  APFloat result(semantics(type));
  result.convertFromAPInt(llvm::APInt(bit_width(value.type), value.bits), is_signed,
                          APFloat::rmNearestTiesToEven);
  return {type, result.bitcastToAPInt().getZExtValue()};
}

// Out of range, the result is unspecified.
Scalar float_to_integer(double value, DType type) {
  if (value >= 0 && value < 0x1p64) {
    return Scalar::integer(type, static_cast<std::int64_t>(static_cast<std::uint64_t>(value)));
  }
  return Scalar::integer(type,
                         value < 0 && value >= -0x1p63 ? static_cast<std::int64_t>(value) : 0);
}

Scalar integer_dot(Opcode code, std::span<const Scalar> operands) {
  const DType part = code == Opcode::dot_i16 ? i16 : i8;
  std::int64_t sum = operands[0].as_signed();
  for (int shift = 0; shift < 32; shift += bit_width(part)) {
    const Scalar x = Scalar::integer(part, operands[1].as_signed() >> shift);
    const Scalar y = Scalar::integer(part, operands[2].as_signed() >> shift);
    sum += (code == Opcode::dot_u8i8 ? static_cast<std::int64_t>(x.bits) : x.as_signed()) *
           y.as_signed();
  }
  return Scalar::integer(i32, sum);
}

Scalar pair_dots(std::span<const Scalar> operands) {
  std::int64_t halves = 0;
  for (const int half : {0, 16}) {
    std::int64_t pair = 0;
    for (const int shift : {half, half + 8}) {
      pair += (operands[1].as_signed() >> shift & 255) *
              Scalar::integer(i8, operands[2].as_signed() >> shift).as_signed();
    }
    pair = std::clamp<std::int64_t>(pair, INT16_MIN, INT16_MAX);
    halves |= (((operands[0].as_signed() >> half) + pair) & 0xffff) << half;
  }
  return Scalar::integer(i32, halves);
}

// As x86 does it: two multiply-adds, the upper halves first.
Scalar bf16_dot(std::span<const Scalar> operands) {
  const auto flushed = [](float x) {
    return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
  };
  float sum = flushed(static_cast<float>(operands[0].as_double()));
  for (const int shift : {0, 16}) {
    const auto half = [&](Scalar pair) {
      return flushed(
          std::bit_cast<float>(static_cast<std::uint32_t>(pair.bits << shift) & 0xFFFF0000));
    };
    sum = flushed(std::fma(half(operands[1]), half(operands[2]), sum));
  }
  return Scalar::real(f32, sum);
}

Scalar evaluate_built_in(Opcode code, std::span<const Scalar> operands, DType result) {
  const Scalar a = operands[0];
  switch (code) {
    case Opcode::select: return operands[a.bits ? 1 : 2];
    case Opcode::div_recip: {
      const double divisor = operands[1].as_double();
      const double inverse = arithmetic_result(result, 1 / divisor).as_double();
      const bool normal =
          result == f64 ? std::isnormal(inverse) : std::isnormal(static_cast<float>(inverse));
      return arithmetic_result(result, normal ? a.as_double() * inverse : a.as_double() / divisor);
    }
    case Opcode::powi: {
      const std::int64_t exponent = operands[1].as_signed();
      const long double magnitude = std::pow(std::fabs(static_cast<long double>(a.as_double())),
                                             static_cast<long double>(exponent));
      const bool negative = std::signbit(a.as_double()) && (exponent & 1);
      return arithmetic_result(result, static_cast<double>(negative ? -magnitude : magnitude));
    }
    case Opcode::dot_i16:
    case Opcode::dot_i8:
    case Opcode::dot_u8i8: return integer_dot(code, operands);
    case Opcode::dot_pairs: return pair_dots(operands);
    case Opcode::dot_bf16: return bf16_dot(operands);
    case Opcode::sext:
    case Opcode::itrunc: return Scalar::integer(result, a.as_signed());
    case Opcode::fcast: return Scalar::real(result, a.as_double());
    case Opcode::sitofp:
    case Opcode::uitofp: return integer_to_float(a, code == Opcode::sitofp, result);
    case Opcode::fptosi:
    case Opcode::fptoui: return float_to_integer(a.as_double(), result);
    default: return {result, a.bits};  // zext, bitcast
  }
}

bool types_fit(TypeRule rule, std::span<const DType> operands, DType result) {
  const DType first = operands[0];
  const bool alike = std::ranges::all_of(operands, [&](DType type) { return type == first; });
  switch (rule) {
    case TypeRule::numeric: return alike && result == first;
    case TypeRule::floating: return alike && result == first && is_float(first);
    case TypeRule::integer: return alike && result == first && !is_float(first);
    case TypeRule::compare_floats: return alike && result == i1 && is_float(first);
    case TypeRule::compare_integers: return alike && result == i1 && !is_float(first);
    case TypeRule::select: return first == i1 && operands[1] == result && operands[2] == result;
    case TypeRule::power: return is_float(first) && !is_float(operands[1]) && result == first;
    case TypeRule::widen_integer:
      return !is_float(first) && !is_float(result) && bit_width(result) >= bit_width(first);
    case TypeRule::narrow_integer:
      return !is_float(first) && !is_float(result) && bit_width(result) <= bit_width(first);
    case TypeRule::float_to_float: return is_float(first) && is_float(result);
    case TypeRule::integer_to_float: return !is_float(first) && is_float(result);
    case TypeRule::float_to_integer: return is_float(first) && !is_float(result);
    case TypeRule::same_width: return bit_width(first) == bit_width(result);
  }
  return false;
}

}  // namespace

DType bits_type(DType type) {
  if (!is_float(type)) return type;
  constexpr DType kByLog2Size[] = {i8, i16, i32, i64};
  return kByLog2Size[std::countr_zero(static_cast<unsigned>(size_of(type)))];
}

std::optional<DType> dtype_named(std::string_view name) {
  if (name == "index") return i64;
  for (int i = 0; i <= static_cast<int>(f8E5M2FNUZ); ++i) {
    if (kiln::name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

Scalar Scalar::integer(DType type, std::int64_t value) {
  return {type, static_cast<std::uint64_t>(value) & (~std::uint64_t{0} >> (64 - bit_width(type)))};
}

Scalar Scalar::real(DType type, double value) {
  if (type == f64) return {type, std::bit_cast<std::uint64_t>(value)};
  if (type == f32) return {type, std::bit_cast<std::uint32_t>(static_cast<float>(value))};
  return {type, converted(APFloat(value), type).bitcastToAPInt().getZExtValue()};
}

std::int64_t Scalar::as_signed() const {
  const int unused = 64 - bit_width(type);
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

double Scalar::as_double() const {
  if (type == f64) return std::bit_cast<double>(bits);
  if (type == f32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return converted(APFloat(semantics(type), llvm::APInt(bit_width(type), bits)), f64)
      .convertToDouble();
}

const ScalarOp& scalar_op(Opcode code) { return kScalarOps[static_cast<int>(code)]; }

bool is_commutative(Opcode code) { return has_trait(code, Trait::commutes); }
bool is_approximate(Opcode code) { return has_trait(code, Trait::approximate); }
bool is_dot(Opcode code) { return has_trait(code, Trait::dot); }

DType result_type(Opcode code, std::span<const DType> operands) {
  if (scalar_op(code).is_comparison()) return i1;
  return code == Opcode::select ? operands.back() : operands.front();
}

std::optional<std::string> type_error(Opcode code, std::span<const DType> operands, DType result) {
  const ScalarOp& op = scalar_op(code);
  if (std::ssize(operands) != op.arity) {
    return fmt::format("'{}' takes {} operands, but got {}", name_of(code), op.arity,
                       operands.size());
  }
  const bool needs_wide = code == Opcode::div_recip || code == Opcode::scale;
  if (types_fit(op.types, operands, result) && !(needs_wide && is_small_float(result)) &&
      !(is_dot(code) && bit_width(result) != 32))
    return std::nullopt;
  std::string types;
  for (const DType type : operands)
    types += fmt::format("{}{}", types.empty() ? "" : ", ", kiln::name_of(type));
  return fmt::format("'{}' cannot take {} and give {}", name_of(code), types,
                     kiln::name_of(result));
}

Scalar evaluate(Opcode code, std::span<const Scalar> operands, DType result) {
  const Meaning& meaning = kMeanings[static_cast<int>(code)];
  const Scalar a = operands[0];
  const Scalar b = operands[operands.size() > 1 ? 1 : 0];
  if (meaning.on_integers && !is_float(a.type)) {
    const std::uint64_t bits =
        meaning.on_integers(a.as_signed(), b.as_signed(), a.bits, b.bits, bit_width(a.type));
    return Scalar::integer(result, static_cast<std::int64_t>(bits));
  }
  if (!meaning.on_floats) return evaluate_built_in(code, operands, result);

  const double x = a.as_double();
  const double y = operands.size() > 1 ? b.as_double() : 0;
  const double z = operands.size() > 2 ? operands[2].as_double() : 0;
  // Rounding to double first is harmless for + - * / and sqrt, but not for a multiply-add.
  if (code == Opcode::fma && result != f64) {
    return Scalar::real(
        result, std::fma(static_cast<float>(x), static_cast<float>(y), static_cast<float>(z)));
  }
  const double value = meaning.on_floats(x, y, z);
  return result == i1 ? Scalar{i1, value != 0} : arithmetic_result(result, value);
}

}  // namespace kiln::ir
