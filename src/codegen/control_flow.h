// Structured control flow as LLVM blocks and phis, for the emitters of every target.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>
#include <cstdint>

#include "ir/expr.h"

namespace kiln::codegen {

using Values = llvm::SmallVector<llvm::Value*, 4>;

// A loop over [begin, end) that carries values, and gives their last. It is in rotated form, where
// LLVM can hoist what the body always computes.
Values emit_counted_loop(
    llvm::IRBuilder<>& b, llvm::Value* begin, llvm::Value* end, std::int64_t step,
    const Values& initial,
    llvm::function_ref<Values(llvm::Value* counter, const Values& carried)> body);

// `condition ? body() : fallbacks`
Values emit_when(llvm::IRBuilder<>& b, llvm::Value* condition, const Values& fallbacks,
                 llvm::function_ref<Values()> body, bool is_rare = false);

// `offset` as three steps of a pointer: one that can leave `loop`, an index, and a displacement.
std::array<ir::Expr, 3> address_steps(const ir::Expr& offset, ir::Val loop);

}  // namespace kiln::codegen
