#include "frontend/mlir/rounding.h"

#include <fmt/core.h>

#include "frontend/mlir/ops.h"

namespace kiln::mlir {
namespace {

Rounding rounding_of(const Operation& op) {
  const Attribute* attribute = op.find_attribute("roundingmode");
  const int mode = attribute ? attribute->choice(kRoundingModes) : 0;
  const DType type = op.result_type().element;
  if (mode != 0 && size_of(type) == 1 && type != f8E5M2) {
    op.fail(fmt::format("cannot round {} to {}, which has no infinity", kRoundingModes[mode],
                        name_of(type)));
  }
  return static_cast<Rounding>(mode);
}

// A float, and how much the exact value exceeds it in magnitude. An overflow has an excess of -inf,
// and a true infinity one of NaN.
struct Nearest {
  Val value;
  Val excess;
};

class Rounder {
 public:
  Rounder(ir::Builder& builder, Rounding mode) : b(builder), mode_(mode) {}

  Val convert(Val x, DType type) {
    const DType wide = x->element() == f64 ? f64 : f32;
    const Val value = b.convert(Opcode::fcast, x, type);
    return round({value, b.scalar(Opcode::sub, {size(x, wide), size(value, wide)})}, mode_);
  }

  // Of two f64 values.
  Val add(Val x, Val y, DType type) {
    const Nearest sum = exact_sum(x, y);
    if (type == f64) return round(sum, mode_);
    // An odd last bit stands for all that were lost, so rounding again does no harm.
    const Val is_inexact = b.scalar(Opcode::one, {sum.excess, b.real(f64, 0)});
    const Val odd = b.scalar(Opcode::bit_or, {bits(round(sum, Rounding::toward_zero)),
                                              b.convert(Opcode::zext, is_inexact, i64)});
    return convert(b.convert(Opcode::bitcast, odd, f64), type);
  }

 private:
  Val bits(Val x) { return b.convert(Opcode::bitcast, x, ir::bits_type(x->element())); }
  Val negated(Val x) { return b.scalar(Opcode::neg, {x}); }
  Val size(Val x, DType type) { return b.scalar(Opcode::abs, {b.convert(Opcode::fcast, x, type)}); }

  Val is_negative(Val x) {
    return b.scalar(Opcode::slt, {bits(x), b.integer(bits(x)->element(), 0)});
  }

  // A positive step leads away from zero.
  Val neighbour(Val x, int step) {
    const Val sum = b.scalar(Opcode::add, {bits(x), b.integer(bits(x)->element(), step)});
    return b.convert(Opcode::bitcast, sum, x->element());
  }

  Nearest exact_sum(Val x, Val y) {
    // Only when rounding downward do opposites add up to -0.
    const Val sum = mode_ == Rounding::downward
                        ? negated(b.scalar(Opcode::add, {negated(x), negated(y)}))
                        : b.scalar(Opcode::add, {x, y});
    const Val x_is_larger = b.scalar(Opcode::ogt, {size(x, f64), size(y, f64)});
    const Val added = b.scalar(Opcode::sub, {sum, b.select(x_is_larger, x, y)});
    const Val lost = b.scalar(Opcode::sub, {b.select(x_is_larger, y, x), added});
    return {sum, b.select(is_negative(sum), negated(lost), lost)};
  }

  Val round(const Nearest& nearest, Rounding mode) {
    const auto [value, excess] = nearest;
    const DType wide = excess->element();
    if (mode == Rounding::nearest_away) {
      const Val gap = b.scalar(Opcode::sub, {size(neighbour(value, 1), wide), size(value, wide)});
      const Val is_tie = b.scalar(Opcode::oeq, {b.scalar(Opcode::add, {excess, excess}), gap});
      return b.select(is_tie, neighbour(value, 1), value);
    }
    const Val zero = b.real(wide, 0);
    const Val inward = b.select(b.scalar(Opcode::olt, {excess, zero}), neighbour(value, -1), value);
    if (mode == Rounding::toward_zero) return inward;
    const Val outward = b.select(b.scalar(Opcode::ogt, {excess, zero}), neighbour(value, 1), value);
    return mode == Rounding::upward ? b.select(is_negative(value), inward, outward)
                                    : b.select(is_negative(value), outward, inward);
  }

  ir::Builder& b;
  Rounding mode_;
};

}  // namespace

Val rounded_conversion(ir::Builder& b, const Operation& op, Val x) {
  const Rounding mode = rounding_of(op);
  const DType type = op.result_type().element;
  const Val nearest = b.convert(Opcode::fcast, x, type);
  return mode == Rounding::nearest_even ? nearest : Rounder(b, mode).convert(x, type);
}

// In f64, a product of narrower floats is exact, and a quotient is too near to round otherwise.
Val rounded_arithmetic(ir::Builder& b, const Operation& op, const Vals& operands) {
  const Rounding mode = rounding_of(op);
  const Opcode code = op.info->code;
  if (mode == Rounding::nearest_even) return b.scalar(code, operands);
  const DType type = operands[0]->element();
  Rounder rounder(b, mode);
  Vals x;
  for (const Val operand : operands) x.push_back(b.convert(Opcode::fcast, operand, f64));
  if (code == Opcode::add) return rounder.add(x[0], x[1], type);
  if (code == Opcode::sub) return rounder.add(x[0], b.scalar(Opcode::neg, {x[1]}), type);
  if (type == f64)
    op.fail(fmt::format("cannot round {} in f64", kRoundingModes[static_cast<int>(mode)]));
  if (code == Opcode::fma) return rounder.add(b.scalar(Opcode::mul, {x[0], x[1]}), x[2], type);
  return rounder.convert(b.scalar(code, x), type);
}

}  // namespace kiln::mlir
