// Kernel IR to LLVM IR.
#pragma once

#include <string>

#include "codegen/features.h"
#include "ir/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace kiln::codegen {

// Adds `void name(const int64_t* arguments, void* scratch, int64_t begin, int64_t end)`, which runs
// the tasks [begin, end) of a fully lowered kernel.
llvm::Function* emit_kernel(llvm::Module& module, const ir::Op& kernel, const std::string& name,
                            const Features& features);

}  // namespace kiln::codegen
