// The ops from `size` to `sort`, for the machine of machine.h.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "interp/buffer.h"
#include "ir/ir.h"

namespace kiln::interp::machine {

template <typename Machine>
class Flow {
 public:
  Flow(Machine& machine, const ir::Op& op) : m_(machine), op_(op) {}

  void run() {
    switch (op_.code) {
      case ir::Opcode::size: return set(op_.symbols[0], integer_in(op_.operands[0]));
      case ir::Opcode::requirement:
        return require({op_.relation, op_.indices[0], op_.indices[1], op_.text});
      case ir::Opcode::branch: return run_branch();
      case ir::Opcode::while_loop: return run_while();
      case ir::Opcode::sequence: return run_sequence();
      default: return run_sort();
    }
  }

 private:
  using Cells = typename Machine::Cells;
  using Values = std::span<const ir::Val>;

  [[noreturn]] void fail(const std::string& message) const {
    throw Error(Error::Kind::argument, m_.function_.name + ": " + message, op_.location.source());
  }

  void set(ir::Val symbol, std::int64_t size) {
    *m_.lanes_of(symbol) = Machine::integer_cell(size);
  }

  void require(const ir::Requirement& requirement) {
    const std::int64_t lhs = m_.index(requirement.lhs);
    const std::int64_t rhs = m_.index(requirement.rhs);
    if (!holds(requirement.relation, lhs, rhs)) fail(describe_violation(requirement, lhs, rhs));
  }

  std::int64_t integer_in(ir::Val tensor) {
    m_.strays_.raise();  // nothing may be decided by an element that is not there
    const auto cell = Cells::get(m_.buffer(tensor), 0);
    if constexpr (Cells::kHasDoubt) {
      if (!Cells::is_known(cell)) fail("rounding decides a size, a branch or a loop");
    }
    const ir::Scalar value{tensor->element(), Cells::bits(cell)};
    return value.type == i1 ? value.bits != 0 : value.as_signed();
  }

  // Gives the op's new sizes the values that they have in `tensors`.
  void measure(Values tensors) {
    for (const ir::Val tensor : tensors) {
      for (int axis = 0; axis < tensor->type.rank(); ++axis) {
        const ir::Val symbol = tensor->type.shape[axis].as_value();
        if (std::ranges::count(op_.symbols, symbol) > 0) set(symbol, m_.buffer(tensor).shape[axis]);
      }
    }
  }

  void arrive(Values to, Values from) {
    m_.assign(to, from.first(to.size()));
    measure(to);
  }

  void run_branch() {
    const ir::Region& taken = op_.regions[integer_in(op_.operands[0]) ? 0 : 1];
    m_.run(taken);
    arrive(op_.results, taken.yields);
  }

  void run_while() {
    const ir::Region& test = op_.regions[0];
    arrive(test.args, op_.operands);
    for (m_.run(test); integer_in(test.yields[0]); m_.run(test)) {
      arrive(op_.body().args, test.args);
      m_.run(op_.body());
      arrive(test.args, op_.body().yields);
    }
    arrive(op_.results, test.args);
  }

  void run_sequence() {
    const ir::Region& body = op_.body();
    const std::size_t carried = body.args.size();
    const Values stacks = Values(op_.results).subspan(carried);
    for (const ir::Val symbol : op_.symbols) set(symbol, 0);
    for (const ir::Val stack : stacks) m_.buffer(stack) = m_.allocated(stack);
    arrive(body.args, op_.operands);
    for (std::int64_t step = 0; step < m_.index(op_.indices[0]); ++step) {
      set(op_.symbols[0], step);
      m_.run(body);
      for (std::size_t k = 0; k < stacks.size(); ++k)
        push(m_.buffer(stacks[k]), m_.buffer(body.yields[carried + k]), step);
      arrive(body.args, body.yields);
    }
    arrive(Values(op_.results).first(carried), body.args);
    measure(stacks);
  }

  void push(Buffer& stack, const Buffer& slice, std::int64_t step) {
    std::vector<std::int64_t> shape = slice.shape;
    shape.insert(shape.begin(), stack.shape[0]);
    if (shape != stack.shape) {
      if (step > 0)
        fail(fmt::format("step {} of a loop changes the shape of what it stacks", step));
      stack = Buffer::sized(stack.type, shape, op_.location);
      stack.place_in(allocate(Cells::bytes(stack), op_.location));
    }
    for (std::int64_t offset = 0; offset < slice.count; ++offset)
      Cells::set(stack, step * slice.count + offset, Cells::get(slice, offset));
  }

  void run_sort() {
    const ir::Expr& length = op_.operands[0]->type.shape.back();
    require({ir::Relation::at_most, op_.indices[0], length,
             "a sort cannot give more elements than it has"});
    const Buffer& result = m_.buffer(op_.result()) = m_.allocated(op_.result());
    if (result.count == 0) return;
    const std::int64_t size = m_.index(length);
    const std::int64_t count = result.shape.back();
    const ir::Vals& args = op_.body().args;
    [[maybe_unused]] auto steering = Machine::integer_cell(0);
    for (std::int64_t row = 0; row < result.count / count; ++row) {
      const auto before = [&](std::int64_t a, std::int64_t b) {
        for (std::size_t k = 0; k < op_.operands.size(); ++k) {
          const Buffer& keys = m_.buffer(op_.operands[k]);
          *m_.lanes_of(args[k]) = Cells::get(keys, row * size + a);
          *m_.lanes_of(args[args.size() / 2 + k]) = Cells::get(keys, row * size + b);
        }
        const auto& verdict = m_.yield_of(op_.body());
        if constexpr (Cells::kHasDoubt) Cells::steer(steering, i64, verdict);
        return Cells::bits(verdict) != 0;
      };
      const std::vector<std::int64_t> order = stable_order(size, before);
      for (std::int64_t k = 0; k < count; ++k)
        Cells::set(result, row * count + k, Machine::integer_cell(order[k]));
    }
    if constexpr (Cells::kHasDoubt) m_.steer_elements(op_.result(), steering);
  }

  // Unlike `std::stable_sort`, it stays inside its memory whatever `before` says.
  template <typename Before>
  static std::vector<std::int64_t> stable_order(std::int64_t size, const Before& before) {
    std::vector<std::int64_t> order(size);
    std::vector<std::int64_t> merged(size);
    std::iota(order.begin(), order.end(), 0);
    for (std::int64_t width = 1; width < size; width *= 2, order.swap(merged)) {
      const auto at = [&](std::int64_t k) { return order.begin() + std::min(k, size); };
      for (std::int64_t k = 0; k < size; k += 2 * width)
        std::merge(at(k), at(k + width), at(k + width), at(k + 2 * width), merged.begin() + k,
                   before);
    }
    return order;
  }

  Machine& m_;
  const ir::Op& op_;
};

}  // namespace kiln::interp::machine
