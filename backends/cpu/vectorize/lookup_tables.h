// Turns arithmetic on four-bit fields into a table in a register, for the vectorizer.
//
//   sitofp(and(%x, 15) - 8) * %scale
// becomes, if the scale is the same in all the lanes of a register,
//   lookup(sitofp(iota % 16 - 8) * %scale, %x)
//
// Each entry is computed as the element would have been, so no bit changes.
#pragma once

#include "ir/builder.h"

namespace kiln::cpu {

// An equal of `value`, the result of a scalar op on vectors, or `value` itself.
ir::Val through_table(ir::Builder& b, ir::Val value);

}  // namespace kiln::cpu
