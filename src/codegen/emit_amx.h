// `multiply_tiles` in Intel's AMX instructions.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "ir/opcode.h"

namespace kiln::codegen {

struct Matrix {
  llvm::Value* first;
  llvm::Value* row_bytes;
};

void emit_amx(llvm::IRBuilder<>& b, ir::Opcode dot, const Matrix& sums, const Matrix& left,
              const Matrix& right, llvm::Value* words);

}  // namespace kiln::codegen
