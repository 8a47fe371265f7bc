// The instructions that add several products of narrow numbers to each lane.
#pragma once

#include <vector>

#include "analysis/contraction.h"

namespace kiln::analysis {

struct DotProduct {
  ir::Opcode code;
  int steps = 1;  // in each 32-bit word
};

// Those that could do the multiply-adds of `contraction`, with the best last.
std::vector<DotProduct> dot_products(const Contraction& contraction, const Target& target);

}  // namespace kiln::analysis
