// The operations that take each lane by itself.
#pragma once

#include <string_view>

#include "sim/kernel.h"

namespace kiln::sim {

// `name` is that of an LLVM instruction, with any predicate ("icmp.slt"), or of an intrinsic,
// without its types ("llvm.fma"). `float_bits` is 32 or 64 if it works on floats, and otherwise 0.
// Null if there is none. A step must have three inputs, though it may read fewer.
Action find_arithmetic(std::string_view name, int float_bits);

// For the floats of 16 bits, whose arithmetic is done on doubles.
double widen_f16(Word bits);
double widen_bf16(Word bits);

}  // namespace kiln::sim
