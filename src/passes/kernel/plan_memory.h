// Reads the result of the plan-memory pass.
#pragma once

#include <vector>

#include "ir/ir.h"

namespace kiln::passes {

// The bytes of each slot that the `alloc` ops directly in `region` use, each a multiple of 64.
// Slots lie one after another: in the workspace for a function's body, and in a worker's scratch
// memory for a kernel's. A buffer that the function returns has no slot.
std::vector<ir::Expr> slot_sizes(const ir::Region& region);

}  // namespace kiln::passes
