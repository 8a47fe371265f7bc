// How a contraction or an attention is cut into tasks and blocks. A back end says this, and
// tile_contraction.cpp and tile_attention.cpp write it for every target.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "ir/ir.h"
#include "passes/tile/choices.h"
#include "passes/tile/scheduled_group.h"

namespace kiln::passes {

// Symbols, and what divides each in the calls that a kernel serves.
using Multiples = std::vector<std::pair<ir::Val, int>>;

// `size`, written so that `multiples` show.
ir::Expr with_multiples(const ir::Expr& size, const Multiples& multiples);

// One kernel. The rows of an attention are the queries that share their keys and values.
struct Tiling {
  std::string variant = {};  // starts the names of its choices
  ir::Expr applies = 1;      // 1 in the calls that it serves, and 0 in the others
  Multiples multiples = {};
  std::string description = {};
  ir::Schedule attributes = {};  // for the back end's own lowering: see attributes.h

  // A task's tile. With no `columns` it has them all.
  ir::Expr rows = 1;
  ir::Expr columns = 0;
  ir::Expr most_joined = 1;  // tiles, one below the other, that a worker may run as one

  ir::Expr block_k = 1;         // the steps, or the keys, that are taken at once
  ir::Expr blocks_in_part = 0;  // unless 0, tasks take parts of them, which a group then merges

  // ---- Of a contraction ----

  // The shared dimensions that make its rows and its columns, slowest first.
  std::vector<int> row_dimensions = {};
  std::vector<int> column_dimensions = {};
  ir::Expr row_tiles_together = 0;  // consecutive tasks with the same columns; 0 for all
  bool has_short_band = false;      // whether the last such tasks may be fewer
  bool has_rows_first = false;      // or else all the tasks of each tile of rows are consecutive

  // ---- Of an attention ----

  int row_unit = 1;         // its tiles have a multiple of so many rows; the last one repeats
  bool has_strips = false;  // a block of keys passes over joined tiles one at a time
  int block_head = 0;       // the steps of a query and a key that are taken at once; 0 for all
  // Whether a constant scale of the dot products waits until the highest has been subtracted.
  bool defers_scale = false;
  // Whether it tests each block against the mask, and not only those at either end.
  bool skips_inner_blocks = false;
};

// The choice `split_k`, for `Tiling::blocks_in_part`.
ir::Expr choose_split(const ScheduledGroup& schedule, Choices& choices,
                      const Choices::Preference<ir::Expr>& prefer);

// Along each shared dimension of an attention, how many sets of keys and values there are.
ir::Shape attention_batch(const ScheduledGroup& schedule);

}  // namespace kiln::passes
