// Takes zero points out of a sum of products of integers, which so keeps the narrow operands that
// dot-product instructions take. Integers wrap, so this is exact.
//
//   %y = reduce add (m < M, n < N; k < K) ... { (%x[m, k] - %z) * %w[k, n] }
// becomes, with the widening of the bytes left out,
//   %p = reduce add (m < M, n < N; k < K) ... { xor(%x[m, k], -128) * %w[k, n] }
//   %c = reduce add (m < 1, n < N; k < K) from i32(0) { %w[k, n] }
//   %y = generic (m < M, n < N) { %p[m, n] + (128 - %z) * %c[0, n] }
//
// The sums of a weight are left to `bind`. Unsigned bytes become signed ones, which every such
// instruction takes.
#include <algorithm>

#include "analysis/body_part.h"
#include "analysis/contraction.h"
#include "analysis/dependence.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace ir;
using namespace analysis;

// `widened`, plus or minus an `offset` that stays the same throughout a sum.
struct Operand {
  Val whole;
  Val widened = nullptr;
  Val offset = nullptr;
  bool subtracts = false;
  bool flips = false;  // the sign bit of an unsigned byte, which takes 128 off it

  bool is_shifted() const { return offset || flips; }
};

bool is_widened(Val value) {
  return (value->is(Opcode::sext) || value->is(Opcode::zext)) &&
         size_of(value->def->operands[0]->element()) <= (value->is(Opcode::sext) ? 2 : 1);
}

std::optional<Operand> take_apart(Val whole, const Op& op, const Target& target) {
  Operand operand{whole, whole};
  if (whole->is(Opcode::add) || whole->is(Opcode::sub)) {
    const Dependence dependence(op);
    operand = {whole, whole->def->operands[0], whole->def->operands[1], whole->is(Opcode::sub)};
    if (!operand.subtracts && dependence.innermost(operand.widened) < op.rank)
      std::swap(operand.widened, operand.offset);
    if (dependence.innermost(operand.offset) >= op.rank) return std::nullopt;
  }
  if (!is_widened(operand.widened)) return std::nullopt;
  operand.flips = operand.widened->is(Opcode::zext) &&
                  operand.widened->def->operands[0]->element() == i8 &&
                  (target.has_dot_u8i8 || target.has_dot_i8);
  return operand;
}

class ZeroPointFolder : public Rewriter {
 public:
  ZeroPointFolder(Builder& builder, const Target& target) : Rewriter(builder), target_(target) {}

 private:
  using Loops = std::span<const Val>;

  // sum (a + p)(b + q) = sum ab + q sum a + p sum (b + q)
  Vals rewrite(const Op& op) override {
    const auto contraction = as_contraction(op);
    if (!contraction || contraction->row < 0 || op.result()->element() != i32) return copy(op);
    const auto x = take_apart(contraction->row_operand, op, target_);
    const auto y = take_apart(contraction->column_operand, op, target_);
    if (!x || !y || (!x->is_shifted() && !y->is_shifted())) return copy(op);

    Op products = copy_header(op);
    b.add_region(products, {}, [&] { return inline_region(op.regions[0]); });
    b.add_region(products, {}, [&] {
      const Val row = narrow(op, *x);
      return Vals{b.scalar(Opcode::mul, {row, narrow(op, *y)})};
    });
    const Val sums = b.append_nest(std::move(products))[0];
    const Val rows =
        y->is_shifted() ? sum_of(op, x->widened, [&] { return narrow(op, *x); }) : nullptr;
    const Val columns =
        x->is_shifted() ? sum_of(op, y->whole, [&] { return value_of(op, y->whole); }) : nullptr;
    return {b.generic(op.result()->type.shape, [&](Loops at) {
      bind(op.parallel_loops(), at);
      Val total = b.read(sums, as_exprs(at));
      for (const auto& [others, operand] : {std::pair(rows, *y), std::pair(columns, *x)}) {
        if (!others) continue;
        Shape place = as_exprs(at);
        for (int axis = 0; axis < op.rank; ++axis) {
          if (others->type.shape[axis] == 1) place[axis] = 0;
        }
        total =
            b.scalar(Opcode::add,
                     {total, b.scalar(Opcode::mul, {shift(op, operand), b.read(others, place)})});
      }
      return total;
    })};
  }

  Val value_of(const Op& op, Val value) {
    return inline_region(backward_slice(op.body(), value))[0];
  }

  Val narrow(const Op& op, const Operand& operand) {
    if (!operand.flips) return value_of(op, operand.widened);
    const Val byte = value_of(op, operand.widened->def->operands[0]);
    return b.convert(Opcode::sext, b.scalar(Opcode::bit_xor, {byte, b.integer(i8, -128)}), i32);
  }

  Val shift(const Op& op, const Operand& operand) {
    const Val base = b.integer(i32, operand.flips ? 128 : 0);
    if (!operand.offset) return base;
    return b.scalar(operand.subtracts ? Opcode::sub : Opcode::add,
                    {base, value_of(op, operand.offset)});
  }

  // Over the loops of `op`, but for a single step of those that `value` does not use.
  Val sum_of(const Op& op, Val value, const std::function<Val()>& term) {
    const BodyPart part(op.body(), value);
    Shape shape;
    for (const Val loop : op.parallel_loops()) shape.push_back(part.uses(loop) ? loop->end : 1);
    return b.reduce(
        Opcode::add, shape, extents(op.reduced_loops()), [&](Loops) { return b.integer(i32, 0); },
        [&](Loops at) {
          bind(op.loops, at);
          return term();
        })[0];
  }

  const Target& target_;
};

}  // namespace

Function fold_zero_points(const Function& function, const Options& options) {
  Builder builder(function);
  return ZeroPointFolder(builder, options.target).run(function);
}

}  // namespace kiln::passes
