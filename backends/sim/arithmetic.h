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
Word narrow_f16(double value);

// For the other operands of conversions and matrix instructions.
double widen_f32(Word bits);
double widen_tf32(Word bits);
double widen_i8(Word bits);
double widen_e4m3(Word bits);
double widen_e5m2(Word bits);
double widen_e4m3_fnuz(Word bits);
double widen_e5m2_fnuz(Word bits);

// The nearest of the finite codes that `widen` reads, with ties to even; or else a NaN.
Word nearest_fp8(double value, double (*widen)(Word));

}  // namespace kiln::sim
