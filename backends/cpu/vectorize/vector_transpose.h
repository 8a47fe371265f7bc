// The `transpose` op as loops over square blocks that are transposed in registers.
#pragma once

#include "analysis/target.h"
#include "ir/builder.h"

namespace kiln::cpu {

// `op` is a transpose whose operands and indices belong to the function that `b` builds.
void write_vector_transpose(ir::Builder& b, const ir::Op& op, const Target& target);

}  // namespace kiln::cpu
