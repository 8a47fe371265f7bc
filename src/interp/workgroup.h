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
      *m_.lanes_of(kernel_.loops[1]) = m_.integer_cell(thread);
    });
    m_.workgroup_ = this;
    run(kernel_.body());
    m_.workgroup_ = nullptr;
  }

  void start_copy(const Op& op) {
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
  static constexpr int kSide = 16;  // of a fragment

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
           op->code == Opcode::load_matrices;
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
      m_.each_lane(op, [&](int lane) {
        int row = own / 4;
        int column = own % 4 * 2 + lane % 2;
        if (op.is_transposed) std::swap(row, column);
        return m_.load(op, op.operands[0],
                       advance(starts[thread - own + lane / 2 * 8 + row], column, 1));
      });
    });
  }

  void multiply(const Op& op) {
    const int lanes = op.result()->type.lanes;
    const int subgroup = kSide * kSide / lanes;
    expect(threads_ % subgroup == 0, op, "needs whole subgroups");
    const int run = op.axes[0];
    const int height = lanes / 4;
    const int rows_at_once = kSide / height;
    // The row and the column, in the matrices of all the subgroups one below another.
    const auto place = [&](int thread, int lane) {
      const int own = thread % subgroup;
      return std::pair(thread / subgroup * kSide + own / op.axes[1] % rows_at_once +
                           lane / run % height * rows_at_once,
                       (own / op.axes[2] % 4 + lane / run / height * 4) * run + lane % run);
    };
    std::vector<std::array<Cell, kSide>> a(threads_ / subgroup * kSide);
    auto b = a;
    const Op widen{.code = Opcode::fcast, .operands = {op.operands[0]}, .results = op.results};
    const auto widened = [&](Val fragment, int lane) {
      return m_.domain_.compute(widen, std::array<const Cell*, 1>{m_.lanes_of(fragment) + lane});
    };
    each_thread([&](int thread) {
      for (int lane = 0; lane < lanes; ++lane) {
        const auto [row, step] = place(thread, lane);
        a[row][step] = widened(op.operands[0], lane);
        b[row][step] = widened(op.operands[1], lane);
      }
    });
    each_thread([&](int thread) {
      m_.each_lane(op, [&](int lane) {
        const auto [row, column] = place(thread, lane);
        typename Machine::Total total(m_.domain_, op, Opcode::fma, f32,
                                      m_.lanes_of(op.operands[2])[lane]);
        for (int k = 0; k < kSide; ++k)
          total.take(m_.domain_.multiply(op, a[row][k], b[row / kSide * kSide + column][k]), k);
        return total.value();
      });
    });
  }

  Machine& m_;
  const Op& kernel_;
  std::int64_t threads_;
  std::deque<std::vector<Copied>> batches_{1};  // the last is still open
};

}  // namespace kiln::interp::machine
