// How an attention runs on a CPU: its strategy, its blocks and its tasks.
#pragma once

#include <vector>

#include "passes/tile/choices.h"
#include "passes/tile/scheduled_group.h"

namespace kiln::cpu {

struct AttentionBlocking {
  bool is_streamed = false;  // or else in panels of queries
  ir::Expr applies = 1;      // or 0, where the sizes at the call favour another blocking

  int block_rows = 1;  // of a register block if streamed, and else of a panel
  int block_keys = 1;
  bool pairs_steps = false;  // of the dot product, for `dot_bf16`
  bool pairs_keys = false;

  // A task takes one tile of rows, and one part of the keys.
  ir::Expr tile_rows;
  ir::Expr row_tiles = 1;
  ir::Expr parts = 1;
  ir::Expr part_keys;
  int most_joined = 1;  // tiles that a worker runs together, packing the keys once
};

// For any sizes, exactly one of them applies.
std::vector<AttentionBlocking> choose_attention_blockings(const passes::ScheduledGroup& schedule,
                                                          const Target& target,
                                                          passes::Choices& choices);

// Along each shared dimension, the queries and columns that share one set of keys.
ir::Shape attention_tile(const passes::ScheduledGroup& schedule);

// How many such sets there are.
ir::Expr attention_batch(const passes::ScheduledGroup& schedule);

}  // namespace kiln::cpu
