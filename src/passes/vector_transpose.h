// The `transpose` op as loops over square blocks that are transposed in registers.
#pragma once

#include "ir/builder.h"
#include "passes/target.h"

namespace kiln::passes {

// `op` is a transpose whose operands and indices belong to the function that `b` builds.
void write_vector_transpose(ir::Builder& b, const ir::Op& op, const Target& target);

}  // namespace kiln::passes
