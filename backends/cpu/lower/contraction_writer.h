// Lowers a loop around a `contract`, and its epilogue, as their blocking says. One task is:
//
//   for each block of K
//     pack the column operand into panels
//     for each block of rows
//       pack the row operand
//       for each panel
//         add a register block of products to the accumulators
//         after the last block of K: run the epilogue on them
//
// Where rows lie side by side, in the row operand or in the results, a group of blocks is packed,
// or given to the epilogue, at once.
//
// Packing computes the operand, so a cast, a transpose or a dequantization happens on the way. The
// accumulators are scratch memory, padded to whole blocks, so a register block has no edge of its
// own.
#pragma once

#include "cpu/choose/blocking.h"
#include "cpu/lower/register_block.h"
#include "cpu/lower/tile_kernel.h"

namespace kiln::cpu {

class ContractionWriter : public TileKernel {
 public:
  ContractionWriter(ir::Builder& builder, ir::Rewriter& outer, const ir::Op& kernel,
                    const Target& target);

 private:
  // Consecutive words of a packed operand, of which the first holds step `first_step` of the block.
  struct Words {
    ir::Expr first;
    ir::Expr count;
    ir::Expr first_step;
    int steps = 1;     // in each word
    int stride = 1;    // from one word to the next
    ir::Expr spacing;  // from one step of a word to the next

    std::int64_t run = 0;  // if not 0, so many words in turn take the steps of one run

    ir::Expr step(const ir::Expr& index, int part = 0) const {
      const ir::Expr skipped = run == 0 ? 0 : floordiv(index, run) * run * (steps - 1);
      return first_step + index * stride + skipped + spacing * part;
    }
  };

  // x86 multiplies unsigned by signed bytes. Flipping the sign bits of the row operand adds 128 to
  // each byte, and 128 times the sum of each column is taken off again.
  static constexpr std::int64_t kSignBits = 0x80808080;

  ir::Vals rewrite(const ir::Op& op) override;

  ir::Shape move_to(const ir::Op& operand, const ir::Expr& line, const ir::Expr& step);
  ir::Val operand_at(const ir::Op& operand, const ir::Expr& line, const ir::Expr& step);
  ir::Expr address_at(const ir::Op& operand, const ir::Op& load, const ir::Expr& line,
                      const ir::Expr& step);
  ir::Val word_at(const ir::Op& operand, const ir::Expr& line, const Words& words,
                  const ir::Expr& index);
  ir::Val row_word(const ir::Expr& row, const ir::Expr& index);
  // In weights that lie in words: where a panel's first column has the word that starts at `step`.
  ir::Expr bound_panel_offset(const ir::Expr& column, const ir::Expr& step);
  ir::Expr bound_word_offset(const ir::Expr& panel, const ir::Expr& lane, const ir::Expr& index);
  ir::Val column_word(const ir::Expr& panel, const ir::Expr& lane, const ir::Expr& index);
  // Beside columns that lie in words, a row is just copied, and read back as words.
  bool packs_narrow_rows() const { return blocking_.reads_words && blocking_.rows.runs_along_k; }
  int packed_row_capacity() const;
  int padded_columns() const;
  ir::Expr packed_row_offset(const ir::Expr& row, const ir::Expr& index) const;
  ir::Expr panel_offset(const ir::Expr& panel, const ir::Expr& index) const;
  ir::Expr accumulators_offset(const ir::Expr& row, const ir::Expr& column);

  // ---- contraction_packing.cpp ----

  void pack_columns();
  void pack_columns_along_k();
  void pack_columns_along_columns(const Words& words);
  void sum_columns();
  void pack_rows();
  void pack_group();

  // ---- contraction_prefetch.cpp ----

  void prefetch(const ir::Op& operand, const ir::Expr& line, const ir::Expr& step);
  using Prefetcher = std::function<void(const ir::Expr& step, int steps)>;
  Prefetcher panel_prefetcher(const ir::Expr& panel, int rows);
  void prefetch_rows(const ir::Expr& chunk, const ir::Expr& panel);
  void prefetch_epilogue(const ir::Expr& chunk, int rows, const ir::Expr& column);
  void prefetch_scales(const ir::Expr& column);
  int chunk_words() const;
  bool has_far_rows() const;
  bool has_far_epilogue() const;
  bool is_far(ir::Val tensor) const;

  // ---- The task and its register blocks ----

  void write_task();
  void allocate();
  void enter_k_block(const ir::Expr& block);
  ir::Expr has_inner_windows();
  void multiply_strip(const ir::Expr& is_inner);
  void finish_point(const ir::Expr& row, const ir::Expr& column, ir::Val sum);
  void run_epilogue(const ir::Expr& first_row, const ir::Expr& rows);
  void write_rows();
  void write_group();
  void write_block(RegisterBlock block, const ir::Expr& first_row);
  void block_along_columns(const std::vector<ir::Expr>& rows, const ir::Expr& first_row,
                           const ir::Expr& panel, const ir::Expr& width);
  void block_on_tiles(const ir::Expr& column);
  void block_along_k(const std::vector<ir::Expr>& rows, const ir::Expr& first_row, int columns,
                     const ir::Expr& first_column);

  const Blocking blocking_;
  const ir::Op* k_loop_ = nullptr;
  const ir::Op* a_ = nullptr;  // the generics of the row operand and the column operand
  const ir::Op* b_ = nullptr;
  const ir::Op* epilogue_ = nullptr;
  DType type_ = f32;
  ir::Scalar start_;
  ir::Expr rows_;  // of the task
  ir::Expr columns_;

  ir::Val accumulators_ = nullptr;
  ir::Val packed_rows_ = nullptr;
  ir::Val packed_columns_ = nullptr;
  ir::Val staged_columns_ = nullptr;
  ir::Val transposed_results_ = nullptr;
  ir::Val corrections_ = nullptr;
  ir::Expr word_capacity_;  // of a packed row or column
  ir::Expr k_blocks_;

  // The current block of K, group and block of rows, and strip of columns.
  ir::Expr k_block_;  // from the first of the task
  ir::Expr first_step_;
  ir::Expr word_count_;
  std::vector<Words> words_;
  ir::Expr group_row_;  // the first of the group
  ir::Expr group_count_;
  ir::Expr first_row_;
  ir::Expr row_count_;
  ir::Expr first_column_;
  ir::Expr column_count_;
  bool reads_in_place_ = false;

  ir::Val finished_accumulator_ = nullptr;
};

}  // namespace kiln::cpu
