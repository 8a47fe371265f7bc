// Runs one task of a GPU's kernel. Each thread has a bank of the machine's registers, and runs
// alone until an op that involves others. Threads go last to first, and copies finish as late as
// they may, so that a missing barrier shows.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <vector>

#include "interp/buffer.h"
#include "interp/producer.h"
#include "ir/threads.h"

namespace kiln::interp::machine {

template <typename Machine>
class Workgroup {
  using Cell = typename Machine::Cell;
  using Op = ir::Op;
  using Opcode = ir::Opcode;
  using Val = ir::Val;

 public:
  Workgroup(Machine& machine, const Op& kernel)
      : m_(machine), kernel_(kernel), threads_(kernel.loops[1]->end.constant_term()) {}

  // The first bank has the symbols and the task, whose registers come before the thread's.
  void run() {
    constexpr std::int64_t kMostThreads = 1024;
    expect(threads_ >= 1 && threads_ <= kMostThreads, kernel_, "needs 1 to 1024 threads");
    m_.registers_.resize(std::max<std::size_t>(m_.registers_.size(), threads_ * m_.bank_size_));
    each_thread([&](int thread) {
      if (thread > 0)
        std::copy_n(m_.registers_.data(), m_.homes_[kernel_.loops[1]->id], bank(thread));
      for (const Val workgroups : kernel_.body().args)
        *m_.lanes_of(workgroups) = *lanes_of(workgroups, 0);
      *m_.lanes_of(kernel_.loops[1]) = m_.integer_cell(thread);
    });
    m_.workgroup_ = this;
    run(kernel_.body());
    m_.workgroup_ = nullptr;
  }

  // An op that one thread starts, and that takes effect later.
  void start(const Op& op) {
    if (op.code != Opcode::copy) return producer_.take(op);
    const std::int64_t to = m_.index(op.indices[0]);
    const std::int64_t from = m_.index(op.indices[1]);
    const Cell zero = m_.domain_.literal({op.operands[0]->element(), 0});
    for (int lane = 0; lane < m_.index(op.indices[2]); ++lane) {
      const bool is_read = m_.is_active(op, 2, lane);
      batches_.back().push_back(
          {&op, advance(to, lane, 1),
           is_read ? m_.load(op, op.operands[1], advance(from, lane, 1)) : zero});
    }
  }

  static void expect(bool holds, const Op& op, const char* rule) {
    if (holds) return;
    throw Error(Error::Kind::program, fmt::format("this '{}' {}", name_of(op.code), rule),
                op.location.source());
  }

 private:
  using Fragment = ir::Fragment;
  static constexpr int kSide = Fragment::kSide;

  struct Copied {
    const Op* op;
    std::int64_t offset;
    Cell value;
  };

  Cell* bank(int thread) { return &m_.registers_[thread * m_.bank_size_]; }
  Cell* lanes_of(Val value, int thread) { return bank(thread) + m_.homes_[value->id]; }

  void each_thread(const auto& body) {
    for (auto thread = static_cast<int>(threads_); thread-- > 0;) {
      m_.bank_ = thread * m_.bank_size_;
      body(thread);
    }
  }

  static bool involves_others(const Op* op) {
    if (op->code == Opcode::for_loop || op->code == Opcode::if_else)
      return std::ranges::any_of(op->body().ops, involves_others);
    return op->code == Opcode::barrier || op->code == Opcode::exchange || op->code == Opcode::mma ||
           op->code == Opcode::load_matrices || op->code == Opcode::producer ||
           op->code == Opcode::await || op->code == Opcode::start_mma ||
           op->code == Opcode::finish_mma;
  }

  void run(const ir::Region& region) {
    for (auto first = region.ops.begin();;) {
      const auto next = std::find_if(first, region.ops.end(), involves_others);
      each_thread([&](int) { std::for_each(first, next, [&](const Op* op) { m_.run(*op); }); });
      if (next == region.ops.end()) return;
      run_together(**next);
      first = next + 1;
    }
  }

  std::int64_t uniform(const Op& op, const ir::Expr& expr) {
    const std::int64_t first = m_.index(expr);
    each_thread([&](int) { expect(m_.index(expr) == first, op, "must run alike in all threads"); });
    return first;
  }

  void assign(std::span<const Val> to, std::span<const Val> from) {
    each_thread([&](int) { m_.assign(to, from); });
  }

  void run_together(const Op& op) {
    switch (op.code) {
      case Opcode::for_loop: return run_loop(op);
      case Opcode::if_else:
        if (uniform(op, op.operands[0]) == 0)
          return assign(op.results, std::span(op.operands).subspan(1));
        run(op.body());
        return assign(op.results, op.body().yields);
      case Opcode::barrier: return finish_copies(op);
      case Opcode::exchange:
        return each_thread([&](int thread) {
          const int other = thread ^ op.axes[0];
          expect(other >= 0 && other < threads_, op, "reaches past the last thread");
          *m_.lanes_of(op.result()) = *lanes_of(op.operands[0], other);
        });
      case Opcode::mma: return multiply(op);
      case Opcode::producer: m_.bank_ = 0; return producer_.record(op);
      case Opcode::await: return each_thread([&](int) { producer_.take(op); });
      case Opcode::start_mma: return multiply_tiles(op);
      case Opcode::finish_mma: return assign(op.results, op.operands);
      default: return load_matrices(op);
    }
  }

  void run_loop(const Op& op) {
    const Val loop = op.loops[0];
    uniform(op, loop->begin);
    uniform(op, loop->end);
    assign(op.body().args, op.operands);
    m_.each_index(loop, op.step, [&] {
      each_thread([&](int) { *m_.lanes_of(loop) = *lanes_of(loop, 0); });
      run(op.body());
      assign(op.body().args, op.body().yields);
    });
    assign(op.results, op.body().args);
  }

  void finish_copies(const Op& barrier) {
    if (barrier.indices.empty()) return;
    const std::int64_t pending = std::max<std::int64_t>(uniform(barrier, barrier.indices[0]), 0);
    for (; std::ssize(batches_) > pending; batches_.pop_front()) {
      for (const Copied& copied : batches_.front())
        m_.store(*copied.op, copied.offset, copied.value);
    }
    batches_.emplace_back();
  }

  void load_matrices(const Op& op) {
    constexpr int kSubgroup = 32;
    expect(threads_ % kSubgroup == 0, op, "needs whole subgroups");
    std::vector<std::int64_t> starts(threads_);
    each_thread([&](int thread) { starts[thread] = m_.index(op.indices[0]); });
    each_thread([&](int thread) {
      const int own = thread % kSubgroup;
      const int size = size_of(op.result()->element());
      m_.each_lane(op, [&](int lane) {
        const int byte = lane * size % 4;
        const int row = op.is_transposed ? own % 4 * 2 + byte / 2 : own / 4;
        const int column = op.is_transposed ? own / 4 * 2 + byte % 2 : own % 4 * 4 + byte;
        return m_.load(op, op.operands[0],
                       advance(starts[thread - own + lane * size / 4 * 8 + row], column / size, 1));
      });
    });
  }

  // A line of an operand, in the type of the accumulators.
  using Line = std::vector<Cell>;

  Cell widened(const Op& op, Val operand, const Cell& cell) {
    const DType type = operand->element();
    if (type == f32) return cell;
    const Op widen{.code = is_float(type) ? Opcode::fcast : Opcode::sext,
                   .operands = {operand},
                   .results = op.results};
    return m_.domain_.compute(widen, std::array{&cell});
  }

  // The row, in the matrices of all the subgroups one below another, and the column.
  static std::pair<int, int> place_of(const Fragment& fragment, int subgroup, int thread,
                                      int own_row, int own_column) {
    const int own = thread % subgroup;
    const int rows = fragment.rows_at_once(subgroup);
    return {thread / subgroup * kSide + own / fragment.row_stride % rows + own_row * rows,
            own / fragment.column_stride % fragment.threads_in_row * fragment.run +
                fragment.column_at(own_column)};
  }

  std::vector<Line> lines_of(const Op& op, Val operand, const Fragment& fragment, int subgroup,
                             bool is_by_row) {
    const int in_row = operand->type.lanes / fragment.height(subgroup);
    std::vector<Line> lines(threads_ / subgroup * kSide,
                            Line(static_cast<std::size_t>(in_row) * fragment.threads_in_row));
    each_thread([&](int thread) {
      for (int lane = 0; lane < operand->type.lanes; ++lane) {
        const auto [row, step] =
            place_of(fragment, subgroup, thread,
                     is_by_row ? lane / in_row : fragment.own_row(lane, subgroup),
                     is_by_row ? lane % in_row : fragment.own_column(lane, subgroup));
        lines[row][step] = widened(op, operand, m_.lanes_of(operand)[lane]);
      }
    });
    return lines;
  }

  // `second` gives the line of the second operand for a row and a column.
  void accumulate(const Op& op, Val before, const Fragment& fragment, int subgroup,
                  const std::vector<Line>& first, const auto& second) {
    const DType type = before->element();
    each_thread([&](int thread) {
      m_.each_lane(op, [&](int lane) {
        const auto [row, column] =
            place_of(fragment, subgroup, thread, fragment.own_row(lane, subgroup),
                     fragment.own_column(lane, subgroup));
        const Line& other = second(row, column);
        typename Machine::Total total(m_.domain_, op, is_float(type) ? Opcode::fma : Opcode::add,
                                      type, m_.lanes_of(before)[lane]);
        for (int k = 0; k < std::ssize(other); ++k)
          total.take(m_.domain_.multiply(op, first[row][k], other[k]), k);
        return total.value();
      });
    });
  }

  void multiply(const Op& op) {
    const int subgroup = kSide * kSide / op.result()->type.lanes;
    expect(threads_ % subgroup == 0, op, "needs whole subgroups");
    const Fragment operand = Fragment::from(op.axes);
    const std::vector<Line> b = lines_of(op, op.operands[1], operand, subgroup, true);
    accumulate(op, op.operands[2], Fragment::from(std::span(op.axes).last(4)), subgroup,
               lines_of(op, op.operands[0], operand, subgroup, false),
               [&](int row, int column) -> const Line& { return b[row / kSide * kSide + column]; });
  }

  // Of each warpgroup in turn.
  std::vector<Line> swizzled_lines(const Op& op, std::size_t position, int count) {
    const Val buffer = op.operands[position];
    const int size = size_of(buffer->element());
    const int width = ir::kPanelBytes / size;
    const std::int64_t panel_rows = op.axes[2 * position - 2];
    std::vector<Line> lines;
    for (std::int64_t first = 0; first < threads_; first += ir::kWarpgroup) {
      m_.bank_ = first * m_.bank_size_;
      const std::int64_t start = m_.index(op.indices[position]);
      for (int line = 0; line < count; ++line) {
        lines.emplace_back();
        for (int step = 0; step < op.indices[0].constant_term(); ++step) {
          const auto [row, column] =
              op.axes[2 * position - 1] != 0 ? std::pair(step, line) : std::pair(line, step);
          const std::int64_t offset =
              advance(start + column % width, column / width * panel_rows + row, width);
          lines.back().push_back(
              widened(op, buffer, m_.load(op, buffer, ir::swizzled(offset, size))));
        }
      }
    }
    return lines;
  }

  void multiply_tiles(const Op& op) {
    constexpr int kSubgroup = 32;
    expect(threads_ % ir::kWarpgroup == 0, op, "needs whole warpgroups");
    const int columns = 2 * op.result()->type.lanes;
    const std::vector<Line> b = swizzled_lines(op, 2, columns);
    accumulate(op, op.operands[0], ir::kWarpgroupFragment, kSubgroup,
               op.operands[1]->type.is_tensor
                   ? swizzled_lines(op, 1, ir::kWarpgroupRows)
                   : lines_of(op, op.operands[1], ir::kWarpgroupFragment, kSubgroup, false),
               [&](int row, int column) -> const Line& {
                 return b[row / ir::kWarpgroupRows * columns + column];
               });
  }

  Machine& m_;
  const Op& kernel_;
  std::int64_t threads_;
  Producer<Machine> producer_{m_};
  std::deque<std::vector<Copied>> batches_{1};  // the last is still open
};

}  // namespace kiln::interp::machine
