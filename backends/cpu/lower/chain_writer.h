// Writes a chain as one kernel. A task cuts each group down to what its tile needs, and runs that
// as the loops of an ordinary kernel, with a schedule of its own.
#pragma once

#include "passes/tile/groups.h"

namespace kiln::cpu {

void lower_chain(const passes::ChainToLower& chain, const passes::Backend& backend);

}  // namespace kiln::cpu
