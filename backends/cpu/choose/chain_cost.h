// The cost model for chains. A chain saves the trips of its inner results to the far caches and
// back. It pays for its halos, for reading the weights again for each tile, and for few tasks.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "analysis/target.h"
#include "passes/tile/chain.h"

namespace kiln::cpu {

struct ChainTile {
  std::vector<std::int64_t> sizes;  // along each shared dimension of the last group; 0 for all
  double saving = 0;                // over a kernel for each group, in instructions
};

ChainTile cheapest_tile(std::span<const ir::Op* const> groups, const passes::Reaches& reaches,
                        const Target& target);

}  // namespace kiln::cpu
