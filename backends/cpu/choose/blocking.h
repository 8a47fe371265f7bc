// How a contraction runs on a CPU: its strategy, register block and cache blocks.
#pragma once

#include <string>
#include <vector>

#include "passes/passes.h"
#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

struct RegisterBlock {
  int rows = 1;
  int columns = 1;  // only with lanes along K
};

// An operand, and the order in which reading it is cheap.
struct Operand {
  ir::Val value = nullptr;
  bool runs_along_k = false;
  const analysis::Access* largest_read = nullptr;
  bool is_plain = false;   // just that read, with no guard
  bool is_packed = false;  // computed into scratch memory first, instead of in the register block
};

struct Blocking {
  // With many rows, lanes go along the columns of a packed panel. With few, packing costs more than
  // it saves, so the column operand streams past once, with lanes along its own layout.
  bool has_lanes_along_k = false;
  Operand rows;
  Operand columns;
  bool reads_panels = false;      // the column operand's weights lie as data tiling left them
  bool rows_share_a_set = false;  // of the first-level cache, which may have only eight ways

  // Packs several steps of K into 32 bits, for a dot-product instruction.
  ir::Opcode multiply_add = ir::Opcode::fma;
  int steps_per_word = 1;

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
  ir::Shape tile;
  ir::Expr most_joined = 1;            // tiles that lie one below the other, and share their panels
  ir::Expr applies = 1;                // or 0, where the sizes at the call favour another blocking
  bool finishes_in_registers = false;  // the epilogue takes the accumulators from there

  int group_rows() const { return block.rows * group_blocks; }
  ir::Expr k_blocks() const;

  // Packing pads the last panel to a multiple of this, so that it needs no mask.
  int padded_columns(const ir::Expr& tile_columns, const Target& target) const;
  std::string describe(const passes::ScheduledGroup& schedule) const;
};

// For any sizes, exactly one of them applies.
std::vector<Blocking> choose_blockings(const passes::ScheduledGroup& schedule,
                                       const passes::Buffers& outputs,
                                       const passes::Options& options, passes::Choices& choices);

}  // namespace kiln::cpu
