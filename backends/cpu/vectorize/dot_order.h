// Orders the chains of dot products in a loop's body step by step, and not one after the other.
// An operand that they share is then needed only briefly, so more chains fit the registers.
#pragma once

#include "ir/ir.h"

namespace kiln::cpu {

// Whether, at any depth, one dot product adds to another's result.
bool has_chains_of_dots(const ir::Region& body);

ir::Region with_dots_abreast(const ir::Region& body);

}  // namespace kiln::cpu
