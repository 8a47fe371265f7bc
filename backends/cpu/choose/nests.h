// The CPU's schedule for a group of plain loop nests: its tile, and the loops inside each nest.
//
//   several passes over a row     stay in the first-level cache; the heaviest prefetches the next
//   row a reduction down columns      walks a few rows at a time across a strip of accumulators a
//   transposed read             copies the tile through shuffles first a short axis, a window, k %
//   2 is unrolled in each lane, to settle guards and join strided accesses rows that share offsets
//   run inside the vector loop, which computes those once a concatenation, a padding    cuts the
//   loop where it changes sides, so no piece needs masks a clamped or guarded edge     is peeled,
//   so the inside reads plain vectors a depthwise filter, a pooling takes neighbouring points at
//   once, which share their loads a scan or a fold along rows   gives each lane a row, and
//   transposes squares in registers
#pragma once

#include "passes/tile/choices.h"
#include "passes/tile/groups.h"

namespace kiln::cpu {

void choose_nests(const passes::GroupToLower& group);

}  // namespace kiln::cpu
