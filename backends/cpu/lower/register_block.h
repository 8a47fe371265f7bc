// The loops that the kernels for contractions and for attention are both made of.
#pragma once

#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/choose/constants.h"
#include "ir/bounds.h"
#include "passes/combine.h"

namespace kiln::cpu {

using LoopBody = std::function<void(const ir::Expr& index)>;

inline void repeat(ir::Builder& b, const ir::Expr& count, const LoopBody& body) {
  if (count == 1) return body(0);
  b.for_loop(0, count, 1, {}, [&](ir::Val index, std::span<const ir::Val>) {
    body(index);
    return ir::Vals{};
  });
}

inline void when(ir::Builder& b, ir::Val condition, const std::function<void()>& body) {
  repeat(b, b.convert(ir::Opcode::zext, condition, i64), [&](const ir::Expr&) { body(); });
}

inline void if_positive(ir::Builder& b, const ir::Expr& condition,
                        const std::function<void()>& body) {
  if (range(condition).high > 0) repeat(b, min(condition, 1), [&](const ir::Expr&) { body(); });
}

// The length of one of the pieces of `size` that `length` is cut into. What divides both stays
// visible.
inline ir::Expr piece_of(ir::Builder& b, const ir::Expr& length, const ir::Expr& index,
                         std::int64_t size) {
  const std::int64_t unit = std::gcd(size, visible_divisor(length));
  if (unit == size) return size;
  return b.named(min(size / unit, floordiv(length, unit) - index * (size / unit))) * unit;
}

// to[row][column] = from[column][row]
inline void transpose(ir::Builder& b, ir::Val to, const ir::Expr& to_offset,
                      const ir::Expr& to_stride, ir::Val from, const ir::Expr& from_offset,
                      const ir::Expr& from_stride, const ir::Expr& rows, const ir::Expr& columns) {
  b.append({.code = ir::Opcode::transpose,
            .operands = {to, from},
            .indices = {to_offset, to_stride, from_offset, from_stride, rows, columns}},
           {});
}

inline void prefetch(ir::Builder& b, ir::Val buffer, const ir::Expr& offset) {
  b.append({.code = ir::Opcode::prefetch, .operands = {buffer}, .indices = {offset}}, {});
}

// `code` is `add`, `fma` or a dot-product instruction.
inline ir::Val multiply_add(ir::Builder& b, ir::Opcode code, ir::Val accumulator, ir::Val x,
                            ir::Val y) {
  if (ir::is_dot(code)) return b.scalar(code, {accumulator, x, y});
  return passes::combine(b, code, {&accumulator, 1}, b.scalar(ir::Opcode::mul, {x, y}))[0];
}

// The two operands for each accumulator, at one step of a sum.
using BlockOperands = std::vector<std::pair<ir::Val, ir::Val>>;

// A register block: it carries `accumulators` over the steps [begin, end), and adds a product to
// each.
inline ir::Vals add_products(ir::Builder& b, ir::Opcode code, const ir::Vals& accumulators,
                             const ir::Expr& begin, const ir::Expr& end,
                             const std::function<BlockOperands(const ir::Expr& step)>& operands) {
  return b.for_loop(begin, end, 1, accumulators,
                    [&](ir::Val step, std::span<const ir::Val> before) {
                      ir::Vals after;
                      for (const auto& [x, y] : operands(step))
                        after.push_back(multiply_add(b, code, before[after.size()], x, y));
                      return after;
                    });
}

}  // namespace kiln::cpu
