// One-op programs, and how far their results are from the truth.
#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"

namespace kiln::test {

using Formula = std::function<ir::Val(ir::Builder&, const ir::Vals& operands)>;

Formula operation(ir::Opcode code);
Formula conversion(ir::Opcode code, DType to);

// The function "elementwise", which applies `formula` along vectors of the given types.
ir::Function elementwise(const Formula& formula, const std::vector<DType>& types);

// The ops on floats alone that need not be exact.
std::vector<ir::Opcode> math_functions();

// In ULP for an f32, and relative for an f64. It is infinite for a wrong sign, and for a NaN, an
// infinity or an exact zero that only one side has.
double error_of(ir::Scalar got, double truth);

constexpr double allowed_error(DType type) { return type == f32 ? 4 : 1e-12; }

}  // namespace kiln::test
