#include "fuzz/random_body.h"

#include <cmath>
#include <limits>

#include "ir/combiner.h"
#include "ir/fold.h"

namespace kiln::fuzz {

using namespace ir;

namespace {

constexpr int kScalarOps = static_cast<int>(Opcode::constant);
constexpr int kIntegerTypes = static_cast<int>(f16);
constexpr int kTypes = static_cast<int>(f8E5M2FNUZ) + 1;

}  // namespace

Palette random_palette(Random& random) {
  Palette palette{.has_math = random.one_in(5),
                  .has_exact_sums = !random.one_in(4),
                  .has_zero_products = random.one_in(8),
                  .checks_indices = random.one_in(4)};
  for (int count = random.pick({1, 1, 2, 3}); count > 0; --count) {
    palette.types.push_back(random.one_in(2) ? random.pick({f32, f32, i32})
                                             : static_cast<DType>(random.below(kTypes)));
  }
  return palette;
}

Scalar random_scalar(Random& random, DType type) {
  if (!random.one_in(6)) {
    return is_float(type) ? Scalar::real(type, random.between(-40, 40) / 10.0)
                          : Scalar::integer(type, random.between(-3, 9));
  }
  const std::uint64_t sign = std::uint64_t{1} << (bit_width(type) - 1);
  if (is_float(type) && random.one_in(2)) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return Scalar::real(type, random.pick<double>({kInfinity, -kInfinity, std::nan(""), 0, 1, 2}));
  }
  const auto bits = random.pick<std::uint64_t>({0, 1, sign, sign - 1, ~0ULL, random.bits()});
  return Scalar::integer(type, static_cast<std::int64_t>(bits));
}

DType RandomBody::any_type(bool wants_float) {
  const DType usual = random_.pick(palette_.types);
  if (is_float(usual) == wants_float && !random_.one_in(4)) return usual;
  return static_cast<DType>(wants_float ? random_.between(kIntegerTypes, kTypes - 1)
                                        : random_.below(kIntegerTypes));
}

Val RandomBody::without_nan(Val value) {
  return b.select(b.scalar(Opcode::ord, {value, value}), value, b.real(value->element(), 1));
}

// An i32 in (-limit, limit) that depends on every bit of `value`.
Val RandomBody::small_integer(Val value, int limit) {
  if (is_float(value->element()))
    value = b.convert(Opcode::bitcast, without_nan(value), bits_type(value->element()));
  if (size_of(value->element()) < 4) value = b.convert(Opcode::sext, value, i32);
  return convert(b.scalar(Opcode::srem, {value, b.integer(value->element(), limit)}), i32);
}

Val RandomBody::convert(Val value, DType type) {
  const DType from = value->element();
  if (from == type) return value;
  if (type == i1) {
    return b.scalar(is_float(from) ? Opcode::ogt : Opcode::sgt, {value, b.constant({from, 0})});
  }
  if (is_float(type)) {
    return b.convert(
        is_float(from) ? Opcode::fcast : random_.pick({Opcode::sitofp, Opcode::uitofp}), value,
        type);
  }
  if (!is_float(from)) {
    const bool narrows = bit_width(type) < bit_width(from);
    return b.convert(narrows ? Opcode::itrunc : random_.pick({Opcode::sext, Opcode::zext}), value,
                     type);
  }
  const bool is_signed = random_.one_in(2);
  if (!is_signed) value = b.scalar(Opcode::abs, {value});
  const double limit = std::ldexp(1, bit_width(type) - (is_signed ? 1 : 0));
  const Val size =
      b.convert(Opcode::fcast, b.scalar(Opcode::abs, {value}), from == f64 ? f64 : f32);
  const Val fits = b.scalar(Opcode::olt, {size, b.real(size->element(), limit)});
  return b.select(fits, b.convert(is_signed ? Opcode::fptosi : Opcode::fptoui, value, type),
                  b.integer(type, 1));
}

Val RandomBody::operand(const Vals& others, DType type) {
  if (random_.one_in(3)) return b.constant(random_scalar(random_, type));
  return convert(random_.pick(others), type);
}

// Null if `code` does not go with the type of `value`.
Val RandomBody::apply(Opcode code, Val value, const Vals& others) {
  const DType type = value->element();
  const ScalarOp& op = scalar_op(code);
  if (op.is_conversion()) {
    const DType to = any_type(random_.one_in(2));
    if (code != Opcode::bitcast) return convert(value, to);
    if (is_float(type)) return b.convert(code, without_nan(value), bits_type(type));
    return bit_width(to) == bit_width(type) ? b.convert(code, value, to) : nullptr;
  }
  Vals operands{value};
  while (std::ssize(operands) < op.arity) operands.push_back(operand(others, type));
  if (random_.one_in(2)) std::swap(operands.front(), operands.back());
  if (code == Opcode::select) operands[0] = convert(operands[0], i1);
  if (code == Opcode::powi) operands[1] = convert(operands[1], any_type(false));

  std::vector<DType> types;
  for (const Val each : operands) types.push_back(each->element());
  if (type_error(code, types, result_type(code, types))) return nullptr;
  if (code == Opcode::copysign) operands[1] = without_nan(operands[1]);
  if (is_dot(code)) return nullptr;  // refused on a target without the instruction
  if (code == Opcode::scale)
    operands[1] = b.convert(Opcode::sitofp, small_integer(operands[1], 101), type);
  const Val result = b.scalar(code, operands);
  if (code == Opcode::maxnum || code == Opcode::minnum) return order_free(result, code);
  return op.is_comparison() ? b.select(result, operand(others, type), value) : result;
}

Val RandomBody::control_flow(Val value, const Vals& others) {
  const DType type = value->element();
  if (random_.one_in(2)) {
    return b.if_else(convert(random_.pick(others), i1), {value},
                     [&] { return Vals{convert(apply_any_op(value, others), type)}; })[0];
  }
  const Expr end =
      random_.one_in(2) ? Expr(random_.below(6)) : convert(small_integer(value, 3), i64);
  // Widened without its sign, a negative count would be huge.
  return b.for_loop(random_.below(2), min(end, 5), random_.between(1, 2), {value},
                    [&](Val index, std::span<const Val> carried) {
                      return Vals{convert(apply_any_op(carried[0], {index, others[0]}), type)};
                    })[0];
}

Val RandomBody::apply_any_op(Val value, const Vals& others) {
  if (random_.one_in(30)) return control_flow(value, others);
  if (random_.one_in(30)) {  // a four-bit field, whose arithmetic may become a table
    const Val field = b.scalar(Opcode::bit_and, {convert(value, i32), b.integer(i32, 15)});
    return apply_any_op(random_.one_in(2) ? convert(field, f32) : field, others);
  }
  while (true) {
    using enum Opcode;
    const auto code = random_.one_in(4)
                          ? random_.pick({add, sub, mul, div, palette_.has_math ? exp : sqrt})
                          : static_cast<Opcode>(random_.below(kScalarOps));
    if (is_approximate(code) && !palette_.has_math) continue;
    if (const Val result = apply(code, value, others)) return result;
  }
}

Val RandomBody::mix(Vals inputs, DType type) {
  if (inputs.empty()) return b.constant(random_scalar(random_, type));
  Val value = inputs[0];
  for (const Val next : Vals(inputs.begin() + 1, inputs.end())) {
    if (random_.one_in(3)) inputs.push_back(value = apply_any_op(value, inputs));
    using enum Opcode;
    const Opcode joiner = random_.pick({add, sub, mul, is_float(type) ? div : bit_xor});
    const Val first = convert(value, type);
    value = b.scalar(joiner, {first, convert(next, type)});
  }
  for (int count = random_.pick({0, 0, 1, 1, 2, 4}); count > 0; --count)
    inputs.push_back(value = apply_any_op(value, inputs));
  return convert(value, type);
}

Val RandomBody::factor(Val value, DType type) {
  if (!is_float(type) || !palette_.has_exact_sums) return convert(value, type);
  return b.convert(Opcode::sitofp, small_integer(value, 3), type);
}

Val RandomBody::start_of_products(Val value, DType type) {
  return palette_.has_zero_products && is_float(type) ? b.real(type, -0.0) : factor(value, type);
}

Val RandomBody::product(Val x, Val y, DType narrow, DType type) {
  x = factor(x, narrow);
  y = factor(y, narrow);
  if (palette_.has_zero_products && is_float(narrow)) {
    x = b.scalar(Opcode::mul, {b.scalar(Opcode::abs, {x}), b.real(narrow, 0)});
    y = b.scalar(Opcode::neg, {b.scalar(Opcode::abs, {y})});
  }
  const auto widened = [&](Val value) {
    value = b.cast(value, type, /*is_signed=*/!random_.one_in(5));
    if (type != i32 || !random_.one_in(5)) return value;
    return b.scalar(random_.pick({Opcode::add, Opcode::sub}),
                    {value, b.integer(i32, random_.below(300))});
  };
  return b.scalar(Opcode::mul, {widened(x), widened(y)});
}

Opcode RandomBody::combiner(DType type) {
  if (random_.one_in(4)) return Opcode::add;
  while (true) {
    const auto code = static_cast<Opcode>(random_.below(kScalarOps));
    if (is_combiner(code, type)) return code;
  }
}

Val RandomBody::order_free(Val value, Opcode combiner) {
  const DType type = value->element();
  // Which of two zeros these keep is not specified.
  if (combiner == Opcode::maxnum || combiner == Opcode::minnum)
    return b.scalar(Opcode::add, {value, b.real(type, 0)});
  if (!is_float(type) || !palette_.has_exact_sums) return value;
  if (combiner == Opcode::mul)
    return b.select(convert(value, i1), b.real(type, 1), b.real(type, -1));
  if (merging(combiner) != Opcode::add) return value;
  const Val term = b.convert(Opcode::sitofp, small_integer(value, 5), type);
  return random_.one_in(3) ? b.scalar(Opcode::mul, {term, b.real(type, 3)}) : term;
}

}  // namespace kiln::fuzz
