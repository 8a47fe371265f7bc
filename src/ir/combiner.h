// Combiners: the operations by which a reduction may run in any order.
//
// - add, mul, maximum, minimum, maxnum, minnum, smax, smin, umax, umin, and, or, xor. A sum or
//   product of small floats accumulates in f32 and rounds once, at the end.
// - fma: a sum that need not round the products that it adds up.
// - ogt, olt, sgt, slt, ugt, ult: an arg-combiner, over one loop. It has two results, the best
//   value and its i64 position. An element wins only if it compares so with the best before it, so
//   the first of equal elements wins, a NaN never does, and the position is -1 if the initial
//   value stands.
#pragma once

#include "ir/opcode.h"
#include "ir/scalar.h"

namespace kiln::ir {

bool is_combiner(Opcode code, DType type);
bool is_arg_combiner(Opcode code);

// The value that leaves any other unchanged.
Scalar identity(Opcode combiner, DType type);

// The combiner that joins two partial results.
constexpr Opcode merging(Opcode combiner) {
  return combiner == Opcode::fma ? Opcode::add : combiner;
}

}  // namespace kiln::ir
