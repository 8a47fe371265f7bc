// Computes a contraction's operands into scratch memory, in the order of its register blocks.
#include "cpu/lower/contraction_writer.h"

namespace kiln::cpu {

using namespace ir;
using namespace passes;

void ContractionWriter::pack_columns_along_columns(const Words& words) {
  const int width = blocking_.panel;
  const Expr whole = b.named(floordiv(columns_, width));
  repeat(b, words.count, [&](const Expr& index) {
    const auto pack = [&](const Expr& panel, const Expr& count) {
      in_lanes(count, [&](const Expr& lane) {
        b.store(packed_columns_, word_at(*b_, panel * width + lane, words, index),
                panel_offset(panel, words.first + index) + lane);
        // Each step reads a short run of another page, which the hardware does not foresee.
        for (int part = 0; part < words.steps; ++part) {
          prefetch(*b_, panel * width + lane, words.step(index + kPrefetchSteps, part));
        }
      });
    };
    repeat(b, whole, [&](const Expr& panel) { pack(panel, width); });
    const Expr rest = mod(columns_, width);
    if_positive(b, rest, [&] {
      // Stale bits could be subnormal numbers, which are slow.
      in_lanes(width, [&](const Expr& lane) {
        b.store(packed_columns_, b.constant({type_, 0}),
                panel_offset(whole, words.first + index) + lane);
      });
      pack(whole, rest);
    });
  });
}

// A vector's worth of columns at a time, so that the transposition writes whole lines.
void ContractionWriter::pack_columns_along_k() {
  const int lanes = target_.lanes();
  const int width = blocking_.panel;
  const Expr columns = columns_;
  const auto transpose_part = [&](const Expr& part, Val from, const Expr& offset,
                                  const Expr& stride) {
    transpose(b, packed_columns_,
              panel_offset(floordiv(part, width / lanes), 0) + mod(part, width / lanes) * lanes,
              width, from, offset, stride, word_count_, lanes);
  };
  const Op* load = main_load(*b_);
  const auto stride_along = [&](int loop) { return load->indices[0].stride(b_->loops[loop]); };
  const bool is_direct = load && b_->body().yields == load->results && load->operands.size() == 1 &&
                         mod(columns, lanes) == 0 && stride_along(0) == Expr(1) && stride_along(1);
  const int unit = padded_columns();
  repeat(b, ceildiv(columns, unit) * (unit / lanes), [&](const Expr& part) {
    if (is_direct) {
      const Expr column = b.named(min(part * lanes, columns - lanes));
      return transpose_part(part, map(load->operands[0]), address_at(*b_, *load, column, 0),
                            map(*stride_along(1)));
    }
    const Expr stride = word_capacity_ + kRowPadding;
    repeat(b, lanes, [&](const Expr& own) {
      const Expr wanted = part * lanes + own;
      const Expr column = mod(columns, unit) == 0 ? wanted : b.named(min(wanted, columns - 1));
      for (const Words& words : words_) {
        in_lanes(words.count, [&](const Expr& index) {
          b.store(staged_columns_, word_at(*b_, column, words, index),
                  own * stride + words.first + index);
          prefetch(*b_, column + kPrefetchColumns, index * words.steps);
        });
      }
    });
    transpose_part(part, staged_columns_, 0, stride);
  });
}

void ContractionWriter::pack_columns() {
  if (blocking_.columns.runs_along_k) {
    pack_columns_along_k();
  } else {
    for (const Words& words : words_) pack_columns_along_columns(words);
  }
}

void ContractionWriter::sum_columns() {
  repeat(b, ceildiv(columns_, blocking_.panel), [&](const Expr& panel) {
    in_lanes(blocking_.panel, [&](const Expr& lane) {
      const Vals sum = b.for_loop(
          0, word_count_, 1, {b.integer(i32, 0)}, [&](Val index, std::span<const Val> accumulator) {
            return Vals{multiply_add(b, blocking_.multiply_add, accumulator[0],
                                     b.integer(i32, kSignBits), column_word(panel, lane, index))};
          });
      b.store(corrections_, sum[0], panel * blocking_.panel + lane);
    });
  });
}

void ContractionWriter::pack_rows() {
  for (const Words& words : words_) {
    const Expr run = blocking_.run > 0 ? Expr(blocking_.run) : words.count;
    repeat(b, row_count_, [&](const Expr& row) {
      repeat(b, blocking_.run > 0 ? floordiv(words.count, run) : 1, [&](const Expr& number) {
        if (packs_narrow_rows()) {
          return in_lanes(run * words.steps, [&](const Expr& own) {
            const Expr step = number * run * words.steps + own;
            Val value = b.convert(Opcode::itrunc, operand_at(*a_, first_row_ + row, step),
                                  packed_rows_->element());
            if (corrections_) value = b.scalar(Opcode::bit_xor, {value, b.integer(i8, INT8_MIN)});
            b.store(packed_rows_, value, packed_row_offset(row, 0) * words.steps + step);
          });
        }
        in_lanes(run, [&](const Expr& own) {
          const Expr index = number * run + own;
          b.store(packed_rows_, word_at(*a_, first_row_ + row, words, index),
                  packed_row_offset(row, words.first + index));
        });
      });
    });
  }
}

// For rows that lie side by side.
void ContractionWriter::pack_group() {
  for (const Words& words : words_) {
    repeat(b, words.count, [&](const Expr& index) {
      in_lanes(group_count_, [&](const Expr& row) {
        b.store(packed_rows_, word_at(*a_, group_row_ + row, words, index),
                packed_row_offset(row, words.first + index));
      });
    });
  }
}

}  // namespace kiln::cpu
