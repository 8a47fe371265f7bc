// One thread's kernel IR to LLVM IR.
#pragma once

#include <string>

#include "gpu/chip.h"
#include "ir/ir.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace kiln::gpu {

llvm::Function* emit_thread(llvm::Module& module, const ir::Op& kernel, const std::string& name,
                            const Chip& chip);

// Adds the kernel with which the runtime keeps the first assertion that fails. It takes the address
// of the condition, the address of an i64, and a number to put there if that is still 0.
// With `has_index`, also the address of an index and a size, which go into the next two.
void emit_failure_note(llvm::Module& module, const Chip& chip, bool has_index);

}  // namespace kiln::gpu
