// Chooses what is written out inside a nest's vectorized loop, so that accesses which are strided
// along it come side by side there, where interleaving.h finds them.
#pragma once

#include <vector>

#include "passes/schedule.h"

namespace kiln::passes {

// For each of the nest's loops, how many consecutive iterations are written out.
std::vector<int> choose_unrolling(const Nest& nest, const Target& target);

}  // namespace kiln::passes
