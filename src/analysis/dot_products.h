// The instructions that add several products of narrow numbers to each lane.
#pragma once

#include <string_view>
#include <vector>

#include "analysis/contraction.h"

namespace kiln::analysis {

struct DotProduct {
  ir::Opcode code;
  int steps = 1;                   // in each 32-bit word
  std::string_view on_tiles = {};  // its name, if it takes whole tiles from memory
};

// Those that could do the multiply-adds of `contraction`, with the best last. They take
// registers, or else tiles.
std::vector<DotProduct> dot_products(const Contraction& contraction, const Target& target,
                                     bool on_tiles = false);

}  // namespace kiln::analysis
