// A language model often looks its tokens up in the matrix of its last product.
#pragma once

#include "analysis/weights.h"
#include "ir/ir.h"

namespace kiln::passes {

// Where a weight is packed into panels, and is otherwise only gathered from, gathers from the
// panels instead, so that the weight itself need not be kept.
ir::Function gather_from_panels(const ir::Function& function, const analysis::Weights& weights);

}  // namespace kiln::passes
