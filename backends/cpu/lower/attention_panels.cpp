// Attention for many rows. The lanes go along a panel of queries, so that the softmax needs no sum
// across lanes, and both products are the register block of a matrix product:
//
//   scores[key][query]    = keys[key][step]     * queries[step][query]
//   accumulators[column][query] += values[key][column] * weights[key][query]
//
// Each block of keys and values is computed into scratch memory once, for all the task's panels.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analysis/cost.h"
#include "cpu/lower/attention_writer.h"

namespace kiln::cpu {
namespace {

using namespace ir;
using namespace analysis;
using namespace passes;

class PanelAttention : public AttentionWriter {
 public:
  explicit PanelAttention(const AttentionJob& job)
      : AttentionWriter(job),
        width_(blocking_.block_rows),
        block_(blocking_.block_keys),
        pairs_steps_(blocking_.pairs_steps),
        pairs_keys_(blocking_.pairs_keys),
        words_(floordiv(attention_.head_size(), pairs_steps_ ? 2 : 1)),
        columns_(attention_.columns()),
        panels_(min(blocking_.most_joined, max(blocking_.row_tiles, 1))) {}

  void write() {
    AttentionWriter::write(fmt::format("panels of {} queries by {} keys{}", width_, block_,
                                       pairs_steps_ || pairs_keys_ ? " by dot_bf16" : ""));
  }

 private:
  // A block of keys or values in scratch memory, in the order of its source.
  struct PackedBlock {
    Val buffer = nullptr;
    bool runs_along_keys = false;
    Expr stride;

    Expr offset(const Expr& key, const Expr& other) const {
      return runs_along_keys ? other * stride + key : key * stride + other;
    }
  };

  struct Panel {
    Expr index;
    Expr rows;
    Expr lanes;  // whole vectors
  };

  void attend() override {
    allocate();
    for_each_panel([&](const Panel& panel) { start(panel); });
    for_each_key_block([&](const Expr& first, const Expr& count) {
      first_key_ = first;
      key_count_ = count;
      unless_masked(0, row_count_, first, count, [&] {
        pack_keys_and_values();
        for_each_panel([&](const Panel& panel) {
          unless_masked(panel.index * width_, panel.rows, first, count, [&] {
            if (attention_.dot) multiply_keys(panel);
            weigh(panel);
            multiply_values(panel);
          });
        });
      });
    });
    for_each_panel([&](const Panel& panel) { finish(panel); });
  }

  void for_each_panel(const std::function<void(const Panel&)>& body) {
    repeat(b, panels_ == 1 ? 1 : ceildiv(row_count_, width_), [&](const Expr& index) {
      const Expr rows =
          mod(all_rows_, width_) == 0 ? width_ : named(min(width_, row_count_ - index * width_));
      // Half a narrow panel would save too little to repay a second copy of every loop.
      const int unit = width_ <= 2 * target_.lanes() ? width_ : target_.lanes();
      body({index, rows, unit == width_ ? width_ : named(ceildiv(rows, unit)) * unit});
    });
  }

  // ---- Scratch memory ----

  PackedBlock allocate_block(const BodyPart& part, const Expr& keys, const Expr& others,
                             const char* name) {
    const bool runs_along_keys = part.runs_along(attention_.key_loop());
    const Expr stride = (runs_along_keys ? keys : others) + kRowPadding;
    return {b.alloc(type_, {runs_along_keys ? others : keys, stride}, name), runs_along_keys,
            stride};
  }

  void allocate() {
    queries_ = b.alloc(type_, {panels_, words_, width_}, "queries");
    keys_ = allocate_block(attention_.key, block_, words_, "keys");
    values_ = allocate_block(attention_.value, block_, columns_, "values");
    scores_ = b.alloc(type_, {block_, width_}, "scores");
    decays_ = b.alloc(type_, {width_}, "decays");
    highest_ = b.alloc(type_, {panels_, width_}, "highest");
    sums_ = b.alloc(type_, {panels_, width_}, "sums");
    accumulators_ = b.alloc(type_, {panels_, columns_, width_}, "accumulators");
    row_stride_ = max(words_, columns_) + kRowPadding;
    rows_ = b.alloc(type_, {width_, row_stride_}, "rows");

    // What the score reads for each query and key, as it does a mask, is transposed to suit the
    // lanes.
    for (const Op* op : attention_.score.region.ops) {
      if (op->code != Opcode::read) continue;
      const BodyPart read(attention_.score.region, op->result());
      bool differs_by_row = false;
      for (int loop = 0; loop < attention_.op->rank; ++loop)
        differs_by_row |= attention_.rows[loop] != 1 && read.uses(attention_.op->loops[loop]);
      if (!differs_by_row || !read.uses(attention_.key_loop()) ||
          std::ranges::count(read.region.ops, attention_.dot) > 0)
        continue;
      const DType word = size_of(op->result()->element()) == 8 ? i64 : i32;
      transposed_reads_.push_back({read, b.alloc(word, {width_, block_}, "mask"),
                                   b.alloc(word, {block_, width_}, "transposed")});
    }
  }

  // The upper halves of two floats, in the 32 bits that `dot_bf16` takes.
  Val paired(Val low, Val high, std::int64_t rounding = 0) {
    const auto bits = [&](Val number) {
      return b.scalar(Opcode::add,
                      {b.convert(Opcode::bitcast, number, i32), b.integer(i32, rounding)});
    };
    const Val lower = b.scalar(Opcode::lshr, {bits(low), b.integer(i32, 16)});
    const Val upper = b.scalar(Opcode::bit_and, {bits(high), b.integer(i32, -65536)});
    return b.convert(Opcode::bitcast, b.scalar(Opcode::bit_or, {lower, upper}), f32);
  }

  Val word_of(const Expr& word, const std::function<Val(const Expr& step)>& operand) {
    return pairs_steps_ ? paired(operand(word), operand(words_ + word)) : operand(word);
  }

  // The steps of the product with the values.
  Expr key_words() { return pairs_keys_ ? named(ceildiv(key_count_, 2)) : key_count_; }

  Val is_key(const Expr& key) { return b.scalar(Opcode::slt, {b.index(key), b.index(key_count_)}); }

  void pack(const PackedBlock& to, const Expr& keys, const Expr& others,
            const std::function<Val(const Expr& key, const Expr& other)>& element) {
    repeat(b, to.runs_along_keys ? others : keys, [&](const Expr& outer) {
      in_lanes(to.runs_along_keys ? keys : others, [&](const Expr& inner) {
        const Expr& key = to.runs_along_keys ? inner : outer;
        const Expr& other = to.runs_along_keys ? outer : inner;
        b.store(to.buffer, element(key, other), to.offset(key, other));
      });
    });
  }

  void pack_keys_and_values() {
    if (attention_.dot) {
      pack(keys_, key_count_, words_, [&](const Expr& key, const Expr& word) {
        return word_of(word, [&](const Expr& step) { return key_at(first_key_ + key, step); });
      });
    }
    pack(values_, key_words(), columns_, [&](const Expr& key, const Expr& column) {
      if (!pairs_keys_) return value_at(first_key_ + key, column);
      const Expr second = key * 2 + 1;
      const Val value = value_at(first_key_ + min(second, key_count_ - 1), column);
      return paired(value_at(first_key_ + key * 2, column),
                    b.select(is_key(second), value, number(0)));
    });
  }

  // ---- One panel ----

  Expr lane_of(const Panel& panel, const Expr& lane) const { return panel.index * width_ + lane; }

  Expr accumulator_of(const Panel& panel, const Expr& column, const Expr& lane) const {
    return (panel.index * columns_ + column) * width_ + lane;
  }

  void start(const Panel& panel) {
    if (attention_.dot) {
      repeat(b, panel.lanes, [&](const Expr& row) {
        in_lanes(words_, [&](const Expr& word) {
          const auto query = [&](const Expr& step) { return query_at(lane_of(panel, row), step); };
          b.store(rows_, word_of(word, query), row * row_stride_ + word);
        });
      });
      transpose(b, queries_, panel.index * words_ * width_, width_, rows_, 0, row_stride_, words_,
                panel.lanes);
    }
    in_lanes(width_, [&](const Expr& lane) {
      b.store(highest_, number(-INFINITY), lane_of(panel, lane));
      b.store(sums_, number(0), lane_of(panel, lane));
    });
    in_lanes(columns_ * width_, [&](const Expr& at) {
      b.store(accumulators_, number(0), accumulator_of(panel, 0, at));
    });
  }

  // Calls `body` with the rows of each register block. The last block may repeat a row.
  void for_each_block(const Expr& count, const std::function<void(const Shape& rows)>& body) {
    const auto rows_from = [&](const Expr& first, std::int64_t size, bool is_whole) {
      Shape rows{first};
      for (int row = 1; row < size; ++row)
        rows.push_back(is_whole ? first + row : named(min(first + row, count - 1)));
      return rows;
    };
    const std::int64_t known = count.as_constant().value_or(-1);
    repeat(b, known < 0 ? ceildiv(count, kBlockRows) : known / kBlockRows,
           [&](const Expr& block) { body(rows_from(block * kBlockRows, kBlockRows, known >= 0)); });
    if (known % kBlockRows > 0)
      body(rows_from(known / kBlockRows * kBlockRows, known % kBlockRows, true));
  }

  // The panels take turns to ask for the keys and values of the next block, a few at a time.
  void prefetch_next_block(const Panel& panel, const Expr& first) {
    const Expr key = first_key_ + block_ + first + named(min(panel.index, kBlockRows - 1));
    for (const auto& [part, length] : {std::pair(&attention_.key, attention_.head_size()),
                                       std::pair(&attention_.value, columns_)}) {
      if (!part->largest_read() || part->runs_along(attention_.key_loop())) continue;
      const int line = kLineBytes / size_of(part->largest_read()->operands[0]->element());
      repeat(b, ceildiv(length, line), [&](const Expr& index) {
        move_to(0, key, index * line, index * line);
        prefetch(*part);
      });
    }
  }

  void multiply_keys(const Panel& panel) {
    const Opcode code = pairs_steps_ ? Opcode::dot_bf16 : multiply_add_;
    for_each_block(key_count_, [&](const Shape& keys) {
      prefetch_next_block(panel, keys[0]);
      in_lanes(panel.lanes, [&](const Expr& lane) {
        const Vals dots =
            add_products(b, code, Vals(keys.size(), number(0)), 0, words_, [&](const Expr& word) {
              const Val query = b.load(queries_, (panel.index * words_ + word) * width_ + lane);
              BlockOperands operands;
              for (const Expr& key : keys)
                operands.emplace_back(b.load(keys_.buffer, keys_.offset(key, word)), query);
              return operands;
            });
        for (std::size_t k = 0; k < keys.size(); ++k)
          b.store(scores_, dots[k], keys[k] * width_ + lane);
      });
    });
  }

  void transpose_reads(const Panel& panel) {
    for (const TransposedRead& transposed : transposed_reads_) {
      repeat(b, panel.lanes, [&](const Expr& row) {
        in_lanes(key_count_, [&](const Expr& key) {
          move_to(lane_of(panel, row), first_key_ + key);
          const Val value = compute(transposed.read.region);
          const Val bits = b.convert(Opcode::bitcast, value, bits_type(value->element()));
          b.store(transposed.by_row, b.convert(Opcode::zext, bits, transposed.by_row->element()),
                  row * block_ + key);
        });
      });
      transpose(b, transposed.by_key, 0, width_, transposed.by_row, 0, block_, key_count_,
                panel.lanes);
    }
  }

  Val score(const Panel& panel, const Expr& lane, const Expr& key) {
    for (const TransposedRead& transposed : transposed_reads_) {
      const DType type = transposed.read.value()->element();
      const Val word = b.load(transposed.by_key, key * width_ + lane);
      given_[transposed.read.value()->def] =
          b.convert(Opcode::bitcast, b.convert(Opcode::itrunc, word, bits_type(type)), type);
    }
    return score_at(lane_of(panel, lane), first_key_ + key, b.load(scores_, key * width_ + lane));
  }

  // Turns the dot products into weights, in place.
  void weigh(const Panel& panel) {
    transpose_reads(panel);
    in_lanes(panel.lanes, [&](const Expr& lane) {
      const Val before = b.load(highest_, lane_of(panel, lane));
      // A NaN is never the highest, but its weight spoils the row all the same.
      const Val highest =
          b.for_loop(0, key_count_, 1, {before}, [&](Val key, std::span<const Val> top) {
            const Val value = score(panel, lane, key);
            b.store(scores_, value, Expr(key) * width_ + lane);
            return Vals{b.select(b.scalar(Opcode::ogt, {value, top[0]}), value, top[0])};
          })[0];
      b.store(highest_, highest, lane_of(panel, lane));
      const auto weight_of = [&](const Expr& key) {
        return weight(b.load(scores_, key * width_ + lane), highest);
      };
      const Val sum =
          b.for_loop(0, key_words(), 1, {number(0)}, [&](Val word, std::span<const Val> so_far) {
            Val stored = weight_of(Expr(word) * (pairs_keys_ ? 2 : 1));
            Val added = stored;
            if (pairs_keys_) {
              const Expr second = Expr(word) * 2 + 1;
              const Val other = b.select(is_key(second), weight_of(second), number(0));
              added = b.scalar(Opcode::add, {stored, other});
              // Rounding may lose a NaN, but the sum keeps it.
              stored = paired(stored, other, /*rounding=*/0x8000);
            }
            b.store(scores_, stored, Expr(word) * width_ + lane);
            return Vals{b.scalar(Opcode::add, {so_far[0], added})};
          })[0];
      const Val decay = weight(before, highest);
      b.store(decays_, decay, lane);
      b.store(sums_,
              multiply_add(b, multiply_add_, sum, b.load(sums_, lane_of(panel, lane)), decay),
              lane_of(panel, lane));
    });
  }

  void multiply_values(const Panel& panel) {
    const Opcode code = pairs_keys_ ? Opcode::dot_bf16 : multiply_add_;
    for_each_block(columns_, [&](const Shape& columns) {
      in_lanes(panel.lanes, [&](const Expr& lane) {
        // The old accumulators come in last, so that the products need not wait for them.
        const Vals added = add_products(
            b, code, Vals(columns.size(), number(0)), 0, key_words(), [&](const Expr& key) {
              const Val weights = b.load(scores_, key * width_ + lane);
              BlockOperands operands;
              for (const Expr& column : columns)
                operands.emplace_back(b.load(values_.buffer, values_.offset(key, column)), weights);
              return operands;
            });
        const Val decay = b.load(decays_, lane);
        Vals accumulators;
        for (std::size_t k = 0; k < columns.size(); ++k) {
          const Val before = b.load(accumulators_, accumulator_of(panel, columns[k], lane));
          accumulators.push_back(multiply_add(b, multiply_add_, added[k], before, decay));
        }
        for (std::size_t k = 0; k < columns.size(); ++k)
          b.store(accumulators_, accumulators[k], accumulator_of(panel, columns[k], lane));
      });
    });
  }

  void finish(const Panel& panel) {
    transpose(b, rows_, 0, row_stride_, accumulators_, accumulator_of(panel, 0, 0), width_,
              panel.lanes, columns_);
    repeat(b, panel.rows, [&](const Expr& own) {
      const Expr row = lane_of(panel, own);
      finish_row(row, {{highest_, row}, {sums_, row}, {rows_, own * row_stride_}});
    });
  }

  struct TransposedRead {
    BodyPart read;
    Val by_row;
    Val by_key;
  };

  int width_;
  std::int64_t block_;
  bool pairs_steps_;  // of the dot product, for `dot_bf16`
  bool pairs_keys_;
  Expr words_;  // of a packed query or key
  Expr columns_;
  Expr panels_;

  Val queries_ = nullptr;
  PackedBlock keys_;
  PackedBlock values_;
  Val scores_ = nullptr;
  Val decays_ = nullptr;
  Val highest_ = nullptr;
  Val sums_ = nullptr;
  Val accumulators_ = nullptr;
  Val rows_ = nullptr;  // the queries before they are transposed, and the accumulators after
  Expr row_stride_;
  std::vector<TransposedRead> transposed_reads_;

  Expr first_key_;
  Expr key_count_;
};

}  // namespace

void write_attention_in_panels(const AttentionJob& job) { PanelAttention(job).write(); }

}  // namespace kiln::cpu
