// From LLVM's IR to the simulator's steps.
#pragma once

#include <string>

#include "sim/kernel.h"

namespace llvm {
class Function;
}  // namespace llvm

namespace kiln::sim {

// The kernel refers to `function`. Throws an internal error, which quotes the instruction, at
// anything that it cannot run.
Kernel decode(llvm::Function& function);

// The LLVM instruction that the step came from.
std::string text_of(const Step& step);

// Gives values that live within one block the same few registers, which then stay in the cache.
void share_registers(Kernel& kernel);

}  // namespace kiln::sim
