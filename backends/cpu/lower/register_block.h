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

// Adds `kernel`, whose `body` takes a task and, if it `joins`, how many are offered from there on.
// It then gives how many it ran. Inside the kernel of a chain, this is a loop over the tasks.
inline void launch(ir::Builder& b, ir::Op kernel, bool joins,
                   const std::function<ir::Vals(const ir::Expr& task, ir::Val offered)>& body) {
  const ir::Expr tasks = kernel.loops[0]->end;
  if (!b.is_in_kernel()) {
    const ir::Val offered = joins ? b.carried(ir::Type::scalar(i64), "offered") : nullptr;
    b.add_region(kernel, joins ? ir::Vals{offered} : ir::Vals{},
                 [&] { return body(kernel.loops[0], offered); });
    b.append(std::move(kernel), {});
    return;
  }
  using Carried = std::span<const ir::Val>;
  b.for_loop(0, tasks, 1, {b.integer(i64, 0)}, [&](ir::Val task, Carried next) {
    if (!joins) return body(task, nullptr), ir::Vals{next[0]};
    const ir::Val is_next =
        b.convert(ir::Opcode::zext, b.scalar(ir::Opcode::eq, {task, next[0]}), i64);
    return b.for_loop(0, is_next, 1, {next[0]}, [&](ir::Val, Carried) {
      return ir::Vals{b.scalar(ir::Opcode::add, {task, body(task, b.index(tasks - task))[0]})};
    });
  });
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
