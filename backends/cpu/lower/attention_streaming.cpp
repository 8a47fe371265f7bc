// Attention for few rows, as in decoding. The keys and the values stream past once, for all the
// rows together, with the lanes along whichever way they lie in memory.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "cpu/lower/attention_writer.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

class StreamedAttention : public AttentionWriter {
 public:
  explicit StreamedAttention(const AttentionJob& job)
      : AttentionWriter(job), block_rows_(blocking_.block_rows) {}

  void write() {
    AttentionWriter::write(fmt::format("streams the keys past {} rows", block_rows_));
  }

 private:
  // One row of scratch memory for each row.
  struct Matrix {
    Val buffer = nullptr;
    Expr stride;
  };

  using Element = std::function<Val(const Expr&, const Expr&)>;

  Matrix allocate(const Expr& columns, const char* name) {
    const Expr rows = ceildiv(blocking_.tile_rows, block_rows_) * block_rows_;
    const Expr stride = ceildiv(columns, target_.lanes()) * target_.lanes();
    return {b.alloc(type_, {rows, stride}, name), stride};
  }

  Val get(const Matrix& matrix, const Expr& row, const Expr& column = 0) {
    return b.load(matrix.buffer, row * matrix.stride + column);
  }

  void set(const Matrix& matrix, const Expr& row, const Expr& column, Val value) {
    b.store(matrix.buffer, value, row * matrix.stride + column);
  }

  void attend() override {
    const Expr head_size = attention_.head_size();
    const Expr columns = attention_.columns();
    const Matrix queries = allocate(head_size, "queries");
    const Matrix accumulators = allocate(columns, "accumulators");
    scores_ = allocate(blocking_.block_keys, "scores");
    highest_ = allocate(1, "highest");
    sums_ = allocate(1, "sums");
    decays_ = allocate(1, "decays");
    row_blocks_ = named(ceildiv(row_count_, block_rows_));

    repeat(b, row_blocks_ * block_rows_, [&](const Expr& row) {
      if (attention_.dot)
        in_lanes(head_size,
                 [&](const Expr& step) { set(queries, row, step, query_at(row, step)); });
      in_lanes(columns, [&](const Expr& column) { set(accumulators, row, column, number(0)); });
      set(highest_, row, 0, number(-INFINITY));
      set(sums_, row, 0, number(0));
    });
    for_each_key_block([&](const Expr& first, const Expr& count) {
      const Val keys = attention_.key_loop();
      unless_masked(0, row_count_, first, count, [&] {
        // Each product asks for what the next will read, so that memory never stands idle.
        if (attention_.dot) {
          multiply(
              scores_, count, queries, head_size, !attention_.key.runs_along(keys),
              [&](const Expr&, const Expr&) { return number(0); },
              [&](const Expr& key, const Expr& step) {
                const Val element = key_at(first + key, step);
                move_to(0, first + key + blocking_.block_keys, 0, step);
                prefetch(attention_.key);
                return element;
              });
        }
        repeat(b, row_blocks_ * block_rows_, [&](const Expr& row) { weigh(row, first, count); });
        multiply(
            accumulators, columns, scores_, count,
            attention_.column < 0 || attention_.value.runs_along(keys),
            [&](const Expr& row, const Expr& column) {
              return b.scalar(Opcode::mul, {get(accumulators, row, column), get(decays_, row)});
            },
            [&](const Expr& column, const Expr& key) {
              const Val element = value_at(first + key, column);
              move_to(0, first + key + blocking_.block_keys, column);
              prefetch(attention_.value);
              return element;
            });
      });
    });
    repeat(b, row_count_, [&](const Expr& row) {
      const auto place = [&](const Matrix& m) { return Place{m.buffer, row * m.stride}; };
      finish_row(row, {place(highest_), place(sums_), place(accumulators)});
    });
  }

  void weigh(const Expr& row, const Expr& first, const Expr& count) {
    const Val before = get(highest_, row);
    const Val highest = in_lanes(count, {Opcode::maximum}, {before}, [&](const Expr& key) {
      const Val score = score_at(row, first + key, get(scores_, row, key));
      set(scores_, row, key, score);
      return Vals{score};
    })[0];
    const Val decay = weight(before, highest);
    const Val kept = b.scalar(Opcode::mul, {get(sums_, row), decay});
    set(sums_, row, 0, in_lanes(count, {Opcode::add}, {kept}, [&](const Expr& key) {
          const Val added = weight(get(scores_, row, key), highest);
          set(scores_, row, key, added);
          return Vals{added};
        })[0]);
    set(highest_, row, 0, highest);
    set(decays_, row, 0, decay);
  }

  // to[row][x] = start(row, x) + the sum over the steps of from[row][step] * streamed(x, step)
  void multiply(const Matrix& to, const Expr& width, const Matrix& from, const Expr& steps,
                bool has_lanes_along_steps, const Element& start, const Element& streamed) {
    repeat(b, row_blocks_, [&](const Expr& block) {
      // Runs `sum` on the block's rows at each of `xs`.
      const auto compute_block = [&](const Shape& xs, const auto& sum) {
        const auto each = [&](const auto& visit) {
          for (const Expr& x : xs) {
            for (int row = 0; row < block_rows_; ++row) visit(block * block_rows_ + row, x);
          }
        };
        Vals accumulators;
        each([&](const Expr& row, const Expr& x) { accumulators.push_back(start(row, x)); });
        accumulators = sum(accumulators, [&](const Expr& step) {
          Vals left;
          for (int row = 0; row < block_rows_; ++row)
            left.push_back(get(from, block * block_rows_ + row, step));
          BlockOperands operands;
          for (const Expr& x : xs) {
            const Val right = streamed(x, step);
            for (const Val value : left) operands.emplace_back(value, right);
          }
          return operands;
        });
        auto accumulator = accumulators.begin();
        each([&](const Expr& row, const Expr& x) { set(to, row, x, *accumulator++); });
      };
      if (!has_lanes_along_steps) {
        return in_lanes(width, [&](const Expr& x) {
          compute_block({x}, [&](const Vals& accumulators, const auto& operands) {
            return add_products(b, multiply_add_, accumulators, 0, steps, operands);
          });
        });
      }
      const int side = width == 1 ? 1 : std::min(kStreamedDots / block_rows_, kStreamedDots / 2);
      repeat(b, ceildiv(width, side), [&](const Expr& index) {
        Shape xs{index * side};
        while (std::ssize(xs) < side) {
          const Expr x = xs[0] + std::ssize(xs);
          xs.push_back(mod(width, side) == 0 ? x : named(min(x, width - 1)));
        }
        compute_block(xs, [&](const Vals& accumulators, const auto& operands) {
          const std::vector combiners(accumulators.size(), multiply_add_);
          return in_lanes(steps, combiners, accumulators, [&](const Expr& step) {
            Vals products;
            for (const auto& [x, y] : operands(step))
              products.push_back(b.scalar(Opcode::mul, {x, y}));
            return products;
          });
        });
      });
    });
  }

  int block_rows_;
  Expr row_blocks_;
  Matrix scores_;
  Matrix highest_;
  Matrix sums_;
  Matrix decays_;
};

}  // namespace

void write_streamed_attention(const AttentionJob& job) { StreamedAttention(job).write(); }

}  // namespace kiln::cpu
