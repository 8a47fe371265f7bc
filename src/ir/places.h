// Where a loop nest writes, and the two ops for which that is not simply its own position.
#pragma once

#include <cstddef>
#include <vector>

#include "ir/ir.h"

namespace kiln::ir {

// The loop along each axis of the results of `nest`, which is no scatter.
Vals result_loops(const Op& nest);

// The subscripts of the element that one point of `nest` writes. Those of a scatter may use values
// of its first region.
std::vector<Expr> written_subscripts(const Op& nest);

// The parameter whose memory result number `result` has, or null.
Val aliased_parameter(const Function& function, std::size_t result);

bool is_aliased(const Function& function, Val parameter);

}  // namespace kiln::ir
