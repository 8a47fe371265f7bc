// The blocks of contractions and of attention: one tiling or, where dynamic sizes matter, one for
// each kind of call.
#pragma once

#include <initializer_list>
#include <vector>

#include "gpu/blocks.h"
#include "gpu/choose/job.h"

namespace kiln::gpu {

std::vector<passes::Tiling> contraction_tilings(const Job& job);
std::vector<passes::Tiling> attention_tilings(const Job& job);

// Blocks with the type of their operands. Matrix instructions take one that holds all of `operands`
// exactly, and so none if there are none.
Blocks choose_instructions(const Job& job, std::initializer_list<ir::Val> operands);

// A tiling for the calls that `job` serves, with `blocks` in its attributes.
passes::Tiling tiling_of(const Job& job, const Blocks& blocks, const std::string& sizes);

}  // namespace kiln::gpu
