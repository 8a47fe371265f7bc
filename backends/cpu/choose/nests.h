// The CPU's schedule for a group of plain loop nests: its tile, and the loops inside each nest.
//
// - Several passes over a row stay in the first-level cache. The heaviest prefetches the next row.
// - A reduction down columns walks a few rows at a time across a strip of accumulators.
// - A transposed read copies the tile through shuffles first.
// - A short axis, a window or `k % 2` is unrolled, to settle guards and join strided accesses.
// - Rows that share work are jammed, or run inside the vector loop.
// - A concatenation or a padding cuts the loop where it changes sides, so no piece needs masks.
// - A clamped or guarded edge is peeled, so the inside reads plain vectors.
// - A depthwise filter or a pooling takes neighbouring points at once, which share their loads.
// - A scan or a fold along rows gives each lane a row, and transposes squares in registers.
#pragma once

#include "passes/tile/choices.h"
#include "passes/tile/groups.h"

namespace kiln::cpu {

void choose_nests(const passes::GroupToLower& group);

}  // namespace kiln::cpu
