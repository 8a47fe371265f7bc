// Scalar ops and index expressions as LLVM instructions. No fast-math flag is ever set, and no
// operand makes the result poison or traps.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>

#include "codegen/features.h"
#include "ir/ir.h"

namespace kiln::codegen {

// A scalar type if `lanes` is 1. Small floats are integers of their width.
llvm::Type* llvm_type(llvm::LLVMContext& context, DType element, int lanes = 1);
int lanes_of(const llvm::Value* value);

llvm::Constant* emit_constant(llvm::LLVMContext& context, ir::Scalar value);

// `operands` are scalars, or vectors of one length.
llvm::Value* emit_scalar_op(llvm::IRBuilder<>& b, const ir::Op& op,
                            llvm::ArrayRef<llvm::Value*> operands, const Features& features);

llvm::Value* emit_index(llvm::IRBuilder<>& b, const ir::Expr& expr,
                        const std::function<llvm::Value*(ir::Val)>& value_of);

// One table of a `lookup`.
llvm::Value* emit_table_read(llvm::IRBuilder<>& b, llvm::Value* table, llvm::Value* keys,
                             const Features& features);

// Of at least one integer. A long sum is a tree: LLVM's time grows quadratically along a chain.
llvm::Value* emit_sum(llvm::IRBuilder<>& b, llvm::ArrayRef<llvm::Value*> parts);

}  // namespace kiln::codegen
