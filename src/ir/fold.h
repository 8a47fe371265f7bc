// The algebraic rewrites that the builder applies to each new scalar op. All are exact.
#pragma once

#include "ir/ir.h"

namespace kiln::ir {

class Builder;

// A simpler value that equals `code(operands)`, or null.
Val fold_scalar(Builder& builder, Opcode code, const Vals& operands, DType result);

// Orders the operands of a commutative op, so that both spellings get one value number.
void canonicalize_operands(Opcode code, Vals& operands);

// Whether data can make `expr` overflow, as in a hash. Inside a quotient or the like it would be
// simplified as a true integer, `6*h / 3` to `2*h`, so there it must stay behind a value.
bool may_wrap(const Expr& expr);

// `expr`, with the integer arithmetic behind its values written into it.
Expr lift_arithmetic(const Expr& expr);

}  // namespace kiln::ir
