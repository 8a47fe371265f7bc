// How a contraction runs on a CPU: its strategy, register block and cache blocks.
//
//   packed panels   Many rows. A task packs a strip of the column operand into half the core's
//   cache. ready panels    The same with nothing to pack: a bound weight, short rows, or a small
//   operand. dot products    Few rows, and the column operand runs along a long sum, as the lanes
//   then do. streamed rows   Few rows otherwise. Lanes go along the columns, which are read once.
//
// A dynamic number of rows gets two kernels. All the loops that only the row operand has are one
// run of rows, so a convolution is a contraction whose pixels read their windows in place. A worker
// that holds several tasks of one strip packs it once, so small tasks cost a few cores little. On
// AVX2 bytes are widened to 16 bits, as the instruction for bytes saturates.
#pragma once

#include <string>
#include <vector>

#include "passes/passes.h"
#include "passes/tile/groups.h"
#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

struct RegisterBlock {
  int rows = 1;
  int columns = 1;  // only with lanes along K
};

struct OperandLayout {
  bool runs_along_k = false;  // the order in which reading it is cheap
  bool is_packed = false;  // computed into scratch memory first, instead of in the register block
};

// What its kernel's attributes say.
struct Blocking {
  // With many rows, lanes go along the columns of a packed panel. With few, packing costs more than
  // it saves, so the column operand streams past once, with lanes along its own layout.
  bool has_lanes_along_k = false;
  OperandLayout rows;
  OperandLayout columns;
  bool reads_panels = false;      // the column operand's weights lie as data tiling left them
  bool reads_words = false;       // and in the words of the instruction
  bool rows_share_a_set = false;  // of the first-level cache, which may have only eight ways

  // Packs several steps of K into 32 bits, for a dot-product instruction.
  ir::Opcode multiply_add = ir::Opcode::fma;
  int steps_per_word = 1;
  bool on_tiles = false;  // a block is one `multiply_tiles`, and holds no registers

  // With lanes along K: a lane takes all the steps that share one element of the column
  // operand, such as the two halves of a byte, so that it is loaded once and without a shuffle.
  int steps_per_lane = 1;

  RegisterBlock block;
  RegisterBlock edge_block;  // repeated over the last rows, if they are at most `edge_rows`
  int edge_rows = 0;
  int group_blocks = 1;             // so many blocks of rows are packed, or transposed, at once
  bool transposes_results = false;  // the epilogue has its lanes along the rows
  int panel = 0;                    // the columns of a panel; 0 if lanes run across the whole tile

  ir::Expr k_size;
  ir::Expr block_k;
  std::int64_t run = 0;  // if not 0, a block holds whole runs of so many words along the last loop
  bool has_plain_windows = false;  // away from the padding, the rows need no packing
  bool unrolls_windows = false;    // and then all the steps are unrolled
  ir::Expr tile_columns;
  ir::Expr most_rows = 0;              // of a task, if their accumulators wait between blocks of K
  bool finishes_in_registers = false;  // the epilogue takes the accumulators from there
  bool has_scalar_epilogue = false;
  ir::Expr streams = 0;  // positive if the results are to bypass the caches

  int group_rows() const { return block.rows * group_blocks; }

  // Packing pads the last panel to a multiple of this, so that it needs no mask.
  int padded_columns(const ir::Expr& count, const Target& target) const;

  void fields(auto&& field) {
    field("instruction", multiply_add);
    field("steps_per_word", steps_per_word, 1);
    field("on_tiles", on_tiles);
    field("steps_per_lane", steps_per_lane, 1);
    field("vector_along_k", has_lanes_along_k);
    field("a_along_k", rows.runs_along_k);
    field("b_along_k", columns.runs_along_k);
    field("pack_a", rows.is_packed);
    field("pack_b", columns.is_packed);
    field("b_in_panels", reads_panels);
    field("b_in_words", reads_words);
    field("rows_share_a_set", rows_share_a_set);
    field("block_rows", block.rows, 1);
    field("block_columns", block.columns, 1);
    field("edge_rows", edge_rows);
    field("edge_block_rows", edge_block.rows, 1);
    field("edge_block_columns", edge_block.columns, 1);
    field("group_blocks", group_blocks, 1);
    field("panel", panel);
    field("k", k_size);
    field("block_k", block_k);
    field("run", run);
    field("windows_in_place", has_plain_windows);
    field("unroll_windows", unrolls_windows);
    field("tile_columns", tile_columns);
    field("most_rows", most_rows);
    field("transpose_results", transposes_results);
    field("epilogue_in_registers", finishes_in_registers);
    field("scalar_epilogue", has_scalar_epilogue);
    field("stream", streams);
  }
};

std::vector<passes::Tiling> choose_contraction_tilings(const passes::GroupToLower& group);

}  // namespace kiln::cpu
