// The CPU's schedule for a group of plain loop nests: its tile, and the loops inside each nest.
#pragma once

#include "passes/tile/choices.h"
#include "passes/tile/groups.h"

namespace kiln::cpu {

void choose_nests(const passes::GroupToLower& group);

}  // namespace kiln::cpu
