// The blocks of a flash attention kernel. Choosing is kept apart from writing, which only obeys.
#pragma once

#include <utility>
#include <vector>

#include "gpu/multiplier.h"

namespace kiln::gpu {

struct AttentionPlan {
  // The queries that share their keys: along which shared dimensions, and how many along each.
  std::vector<int> row_dimensions;
  ir::Shape rows;
  ir::Shape groups;  // how many sets of those there are, along every shared dimension
  int column = -1;   // the shared dimension of the values' columns, or -1

  BlockShape scores;
  BlockShape accumulators;
  TileShape queries;
  TileShape keys;
  TileShape weights;
  TileShape values;
  bool holds_queries = false;  // whether one tile has all of a head

  // Of the runs in which each is read or written.
  int query_width = 1;
  int key_width = 1;
  int value_width = 1;
  int result_width = 1;

  ir::Expr row_blocks;
  ir::Expr column_blocks;
  ir::Expr parts = 1;
  ir::Expr blocks_in_part;  // of keys
};

// One plan or, where dynamic sizes matter, one for each kind of call.
std::vector<std::pair<Job, AttentionPlan>> plan_attention(const Job& job);

}  // namespace kiln::gpu
