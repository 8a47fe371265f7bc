// Dot products of packed numbers, for targets that have no instruction for them.
#include "passes/kernel/math/formulas.h"

namespace kiln::passes::math {
namespace {

bool is_instruction(const Target& target, Opcode code) {
  switch (code) {
    case Opcode::dot_i16: return target.has_dot_i16;
    case Opcode::dot_i8: return target.has_dot_i8;
    case Opcode::dot_u8i8: return target.has_dot_u8i8;
    case Opcode::dot_pairs: return target.has_dot_pairs;
    default: return target.has_dot_bf16;
  }
}

Num flushed(Num x) {
  return select(abs(x) < format_of(f32).min_normal(), copysign(x.typed(0), x), x);
}

}  // namespace

Num dot(Opcode code, Num sum, Num a, Num b) {
  if (is_instruction(sum.target(), code)) return apply(code, {sum, a, b});
  if (code == Opcode::dot_bf16) {
    sum = flushed(sum);
    for (const int shift : {0, 16}) {
      const auto half = [&](Num pair) {
        return flushed(((pair.bits() << shift) & -65536).as(f32));
      };
      sum = flushed(fma(half(a), half(b), sum));
    }
    return sum;
  }
  if (code == Opcode::dot_pairs) {
    Num halves = sum.typed(0);
    for (const int half : {0, 16}) {
      const Num pair = dot(Opcode::dot_u8i8, sum.typed(0), a & (0xffffLL << half), b);
      const Num low = apply(Opcode::smax, {pair, sum.typed(INT16_MIN)});
      halves =
          halves | (((sum >> half) + apply(Opcode::smin, {low, sum.typed(INT16_MAX)})) & 0xffff)
                       << half;
    }
    return halves;
  }
  const DType part = code == Opcode::dot_i16 ? i16 : i8;
  for (int shift = 0; shift < 32; shift += ir::bit_width(part)) {
    const auto field = [&](Num word, Opcode widen) {
      return (word >> shift).convert(Opcode::itrunc, part).convert(widen, i32);
    };
    sum = sum +
          field(a, code == Opcode::dot_u8i8 ? Opcode::zext : Opcode::sext) * field(b, Opcode::sext);
  }
  return sum;
}

}  // namespace kiln::passes::math
