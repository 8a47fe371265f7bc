// Conversions between f32 and the floats narrower than it. The work is done in 32-bit lanes, on
// the small float's bits zero-extended: its "code".
#include <algorithm>
#include <cmath>

#include "passes/kernel/math/formulas.h"

namespace kiln::passes::math {
namespace {

constexpr int kF32MantissaBits = 23;
constexpr int kF32Bias = 127;
constexpr int kF32QuietBit = 1 << 22;

// How far back `has_short_nans` looks.
constexpr std::size_t kMostNanSources = 64;

int sign_bit(DType type) { return 1 << (ir::bit_width(type) - 1); }

// The first code past the finite numbers: infinity where the type has it, and otherwise NaN.
int overflow_code(DType type) {
  const Format format = format_of(type);
  if (format.has_infinity) return sign_bit(type) - (1 << format.mantissa_bits);
  return sign_bit(type) - (format.has_negative_zero ? 1 : 0);
}

Num store_code(DType type, Num code) {
  return code.convert(Opcode::itrunc, ir::bits_type(type)).as(type);
}

// The f32 bits of a code without its sign, taken as a normal number.
Num rebias(Format format, Num magnitude) {
  return (magnitude << (kF32MantissaBits - format.mantissa_bits)) +
         ((kF32Bias - format.bias) << kF32MantissaBits);
}

Num decode(DType type, Num code) {
  if (type == bf16) return (code << 16).as(f32);
  const Format format = format_of(type);
  const Num magnitude = code & (sign_bit(type) - 1);
  const Num normal = rebias(format, magnitude).as(f32);
  // A subnormal taken as normal is halfway to the smallest normal number. Correcting that here
  // keeps subnormal f32 operands, which some processors are slow on, out of the arithmetic.
  Num value = at_most(normal, mul_add(normal, 2, -format.min_normal()));
  if (format.has_negative_zero) {
    const Num special =
        format.has_infinity ? (normal.bits() | value.typed(kInfinity).bits()).as(f32) : kNan;
    value = select(magnitude >= overflow_code(type), special, value);
  }
  const Num sign = (code ^ magnitude) << (32 - ir::bit_width(type));
  value = (value.bits() | sign).as(f32);
  return format.has_negative_zero ? value : select(code == overflow_code(type), kNan, value);
}

// For every small float but bf16, whose range is too close to that of f32.
Num encode(DType type, Num x) {
  const Format format = format_of(type);
  const Num bits = abs(x).bits();
  const Num overflow = rebias(format, bits.typed(overflow_code(type)));
  Num magnitude = apply(Opcode::smin, {bits, overflow});
  if (format.has_infinity) magnitude = select(is_nan(x), overflow | kF32QuietBit, magnitude);

  // Add a float whose last bit is worth one step of the small type at this magnitude, so that the
  // addition does the rounding, for subnormals too. The low bits of the addend hold the exponent's
  // part of the code, so the low bits of the sum are the whole code.
  const int min_exponent = kF32Bias + 1 - format.bias;
  const int dropped_bits = kF32MantissaBits - format.mantissa_bits;
  const Num exponent = apply(Opcode::smax, {magnitude >> kF32MantissaBits, min_exponent});
  const Num addend = exponent * ((1 << kF32MantissaBits) + (1 << format.mantissa_bits)) +
                     ((dropped_bits << kF32MantissaBits) - (min_exponent << format.mantissa_bits));
  const Num code = (magnitude.as(f32) + addend.as(f32)).bits() & (2 * sign_bit(type) - 1);

  if (format.has_negative_zero) return code | ((x.bits() ^ bits) >> (32 - ir::bit_width(type)));
  const double rounds_to_zero = two_to(-format.bias - format.mantissa_bits);
  return code | select(x < -rounds_to_zero, code.typed(sign_bit(type)), 0);
}

// Recognizes the bits of a widened or rounded bf16.
bool low_half_is_zero(ir::Val bits) {
  if (bits->is(Opcode::bit_and)) bits = bits->def->operands[1];
  if (bits->is(Opcode::constant)) return bits->def->bits % 0x10000 == 0;
  return bits->is(Opcode::shl) && bits->def->operands[1]->as_constant() == ir::Scalar{i32, 16};
}

// Whether the low 16 bits of the f32 `x` are zero whenever it is NaN. Arithmetic on a CPU gives
// either the payload of an operand or an empty one.
bool has_short_nans(ir::Val x) {
  ir::Vals sources{x};
  for (std::size_t next = 0; next < sources.size(); ++next) {
    const ir::Val value = sources[next];
    if (!value->def || next == kMostNanSources) return false;
    switch (value->def->code) {
      case Opcode::constant:
        if (std::isnan(value->as_constant()->as_double()) && !low_half_is_zero(value)) return false;
        break;
      case Opcode::bitcast:
        if (!low_half_is_zero(value->def->operands[0])) return false;
        break;
      case Opcode::sitofp:
      case Opcode::uitofp: break;
      case Opcode::add:
      case Opcode::sub:
      case Opcode::mul:
      case Opcode::div:
      case Opcode::fma:
      case Opcode::scale:
      case Opcode::sqrt:
      case Opcode::neg:
      case Opcode::abs:
      case Opcode::select:
        for (const ir::Val operand : value->def->operands) {
          if (operand->element() != i1 && std::ranges::count(sources, operand) == 0)
            sources.push_back(operand);
        }
        break;
      default: return false;
    }
  }
  return true;
}

SmallFloat round_to_bf16(Num x) {
  Num rounded = x.bits() + 0x7FFF + ((x.bits() >> 16) & 1);
  if (!has_short_nans(x.value())) rounded = select(is_nan(x), x.bits() | kF32QuietBit, rounded);
  return {store_code(bf16, rounded >> 16), (rounded & 0xFFFF0000).as(f32)};
}

// Rounds a 64-bit integer to odd, so that an f64 holds it.
Num fit_in_f64(Opcode code, Num x) {
  constexpr std::int64_t kExact = std::int64_t{1} << 53;
  constexpr int kDropped = 0x7FF;
  const Num fits = code == Opcode::sitofp ? apply(Opcode::ult, {x + kExact, 2 * kExact})
                                          : apply(Opcode::ult, {x, kExact});
  return select(fits, x, (x | ((x & kDropped) + kDropped)) & ~kDropped);
}

}  // namespace

SmallFloat from_storage(Num stored) {
  const DType type = stored.type();
  if (stored.value()->is(Opcode::constant) || (type == f16 && stored.target().has_f16_conversion) ||
      std::ranges::count(stored.target().widened_fp8, type) > 0)
    return {stored, stored.cast(f32)};
  return {stored, decode(type, stored.bits().convert(Opcode::zext, i32))};
}

SmallFloat round_to(DType type, Num x) {
  if (x.type() == f64) {
    const Num nearest = x.cast(f32);
    x = round_to_odd(nearest, x - nearest.cast(f64));
  }
  if (type == bf16 ? x.target().has_bf16_rounding : type == f16 && x.target().has_f16_conversion)
    return from_storage(x.cast(type));
  if (std::ranges::count(x.target().rounded_fp8, type) > 0) return from_storage(x.cast(type));
  if (type == bf16) return round_to_bf16(x);
  const Num code = encode(type, x);
  return {store_code(type, code), decode(type, code)};
}

SmallFloat round_integer_to(DType type, Opcode code, Num x) {
  // An integer that f32 has to round overflows every small float but bf16.
  if (type != bf16 || size_of(x.type()) <= 2) return round_to(type, x.convert(code, f32));
  return round_to(type, (x.type() == i64 ? fit_in_f64(code, x) : x).convert(code, f64));
}

SmallFloat narrow_exactly(DType type, Num x) {
  if (!format_of(type).has_negative_zero) return round_to(type, x);
  return {type == bf16 ? store_code(bf16, x.bits() >> 16) : round_to(type, x).stored, x};
}

}  // namespace kiln::passes::math
