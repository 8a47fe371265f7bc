// The part of a schedule that keeps the accesses in a vectorized loop whole vectors: what is moved
// inside that loop, and where it is cut.
#pragma once

#include <vector>

#include "passes/schedule.h"

namespace kiln::passes {

// The nest's `copies`. They bring strided accesses side by side, where interleaving.h finds them.
std::vector<int> choose_unrolling(const Nest& nest, const Target& target);

// These set the fields of their names in each nest, once the tile is known.
void choose_cuts(Schedule& schedule);
void choose_inner_rows(Schedule& schedule);

}  // namespace kiln::passes
